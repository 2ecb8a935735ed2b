"""Convolution, pooling and recurrence with random attributes, against ONNX Runtime and the specification."""

import itertools
import math

import numpy as np
import onnxruntime
import pytest
from onnx.helper import make_node
from tool import make_model, newest_opset, run_model

onnxruntime.set_default_logger_severity(4)
SEEDS = range(60)


def normal(random, *shape):
    return random.normal(size=shape).astype(np.float32)


def compare(node, operands, folder, expected=None, opset=17):
    """The first operand is the input, and the others are initializers."""
    (name, x), *rest = operands.items()
    model = make_model([node], {name: x}, [each for each in node.output if each], dict(rest), opset)
    if expected is None:
        expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {name: x})
    for actual, wanted in zip(run_model(model, [x], folder), expected, strict=True):
        assert actual.shape == np.shape(wanted), node
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4, err_msg=str(node))


def random_window(random, rank):
    def each(low, high):
        return random.integers(low, high + 1, rank).tolist()

    window = {"kernel_shape": each(1, 3), "strides": each(1, 3), "dilations": each(1, 2)}
    padding = random.choice(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    if padding == "NOTSET":
        return window | {"pads": [int(random.integers(size)) for size in window["kernel_shape"] * 2]}
    return window | {"auto_pad": str(padding)}


def windows_by_the_specification(sizes, window):
    """For each axis and each window: the positions that it has in the data, and their number with the padding."""
    for axis, size in enumerate(sizes):
        kernel, stride, dilation = (window[name][axis] for name in ("kernel_shape", "strides", "dilations"))
        extent, mode = (kernel - 1) * dilation + 1, window.get("auto_pad", "")
        before, after = window.get("pads", [0] * 2 * len(sizes))[axis :: len(sizes)]
        if mode.startswith("SAME"):
            total = max((math.ceil(size / stride) - 1) * stride + extent - size, 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
        rounded = math.ceil if window.get("ceil_mode") and not mode else math.floor
        starts = [n * stride - before for n in range(rounded((size + before + after - extent) / stride) + 1)]
        taps = [range(start, start + extent, dilation) for start in starts if start < size]
        yield [([at for at in each if 0 <= at < size], sum(at < size + after for at in each)) for each in taps]


@pytest.mark.parametrize("seed", SEEDS)
def test_convolution(seed, tmp_path):
    random = np.random.default_rng(seed)
    rank, groups = int(random.integers(1, 4)), int(random.integers(1, 3))
    window = random_window(random, rank)
    if window.get("auto_pad", "").startswith("SAME"):
        window["dilations"] = [1] * rank  # ONNX Runtime takes no others then.
    operands = {"x": normal(random, 2, 2 * groups, *random.integers(5, 9, rank))}
    weight = normal(random, 2 * groups, 2, *window["kernel_shape"])
    operands |= {"w": weight, "b": normal(random, 2 * groups)}
    compare(make_node("Conv", list(operands), ["y"], group=groups, **window), operands, tmp_path)

    if "auto_pad" in window:
        # With a smaller kernel, ONNX Runtime gives less than the specification's size of the input times the stride.
        window["strides"] = np.minimum(window["strides"], window["kernel_shape"]).tolist()
    else:
        window["output_padding"] = [int(random.integers(stride)) for stride in window["strides"]]
    compare(make_node("ConvTranspose", list(operands), ["y"], group=groups, **window), operands, tmp_path)


# ONNX Runtime departs from the specification for automatic padding with a dilation, a large stride or ceil_mode. So the
# specification is spelled out here, and ONNX Runtime is asked too wherever the padding is explicit.
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool", "LpPool"])
def test_pooling(kind, seed, tmp_path):
    if newest_opset(tmp_path) < 22:
        pytest.skip("needs opset 22")
    random = np.random.default_rng(seed)
    rank = int(random.integers(1, 4))
    window = random_window(random, rank) | {"ceil_mode": int(random.integers(2))}
    if kind == "AveragePool":
        window["count_include_pad"] = int(random.integers(2))
    x = normal(random, 2, 3, *random.integers(5, 9, rank))
    axes = list(windows_by_the_specification(x.shape[2:], window))
    expected = []
    for parts in itertools.product(*axes):
        values = x[(..., *np.ix_(*(positions for positions, _ in parts)))].reshape(2, 3, -1)
        count = math.prod(padded for _, padded in parts) if window.get("count_include_pad") else values.shape[2]
        results = {
            "MaxPool": values.max(2),
            "AveragePool": values.sum(2) / count,
            "LpPool": np.linalg.norm(values, axis=2),
        }
        expected.append(results[kind])
    node = make_node(kind, ["x"], ["y"], **window)
    compare(node, {"x": x}, tmp_path, [np.stack(expected, 2).reshape(2, 3, *map(len, axes))], 22)
    if "pads" in window:
        if kind == "MaxPool":
            node = make_node(kind, ["x"], ["y", "where"], storage_order=seed % 2, **window)
        compare(node, {"x": x}, tmp_path, opset=22)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("kind", "gates", "functions"), [("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)])
def test_recurrence(kind, gates, functions, seed, tmp_path):
    random = np.random.default_rng(seed)
    time, batch, features, hidden = 5, 3, 4, 6
    settings = {"hidden_size": hidden, "direction": str(random.choice(["forward", "reverse", "bidirectional"]))}
    directions = 2 if settings["direction"] == "bidirectional" else 1

    def sometimes(share=0.25):
        return random.random() < share

    if sometimes():
        settings["clip"] = 0.7
    if sometimes():
        name = str(random.choice(["HardSigmoid", "ScaledTanh", "Affine"]))
        count = functions * directions
        settings |= {
            "activations": [name] * count,
            "activation_alpha": random.uniform(0.1, 0.4, count).tolist(),
            "activation_beta": [0.4] * count,
        }
    elif sometimes():
        settings["activations"] = ["Sigmoid", "Softsign", "Tanh"][-functions:] * directions
    if kind == "GRU":
        settings["linear_before_reset"] = int(sometimes(0.6))
    if kind == "LSTM":
        settings["input_forget"] = int(sometimes())
    operands = {
        "x": normal(random, time, batch, features),
        "w": normal(random, directions, gates * hidden, features) / 2,
        "r": normal(random, directions, gates * hidden, hidden) / 3,
    }
    optional = {
        "b": normal(random, directions, 2 * gates * hidden),
        "lengths": random.integers(1, time + 1, batch, np.int32),
        "h0": normal(random, directions, batch, hidden),
    }
    if kind == "LSTM":
        optional |= {"c0": normal(random, directions, batch, hidden), "p": normal(random, directions, 3 * hidden)}
    names = [*operands, *(name if sometimes(0.25 if name == "p" else 0.6) else "" for name in optional)]
    operands |= {name: array for name, array in optional.items() if name in names}
    outputs = ["y", "h", "c"][: 3 if kind == "LSTM" else 2]
    compare(make_node(kind, names, outputs, **settings), operands, tmp_path)


def test_values_that_other_libraries_get_wrong(tmp_path):
    def floats(values, *shape):
        return np.float32(values).reshape(shape)

    signal = {"x": floats([1, 2, 3, 4], 1, 1, 4), "w": floats([1, 1], 1, 1, 2)}
    for mode, expected in (("SAME_UPPER", [3, 5, 7, 4]), ("SAME_LOWER", [1, 3, 5, 7])):
        compare(make_node("Conv", ["x", "w"], ["y"], auto_pad=mode), signal, tmp_path, [[[expected]]])
    for opset, share in ((11, 1 / 12), (13, 1 / 4)):
        compare(
            make_node("Softmax", ["x"], ["y"]),
            {"x": np.zeros((2, 3, 4), np.float32)},
            tmp_path,
            [np.full((2, 3, 4), share)],
            opset,
        )
    resize = make_node("Resize", ["x", "", "", "sizes"], ["y"], nearest_mode="floor")
    compare(resize, {"x": floats([0, 1, 2, 3], 4), "sizes": np.int64([8])}, tmp_path, [[0, 0, 0, 1, 1, 2, 2, 3]])

    one = floats([1], 1, 1, 1)
    lstm = {"x": one, "w": floats([1, 2, 3, -1], 1, 4, 1), "r": floats([0] * 4, 1, 4, 1), "c0": one}
    compare(
        make_node("LSTM", ["x", "w", "r", "", "", "", "c0"], ["", "h", "c"], hidden_size=1),
        lstm,
        tmp_path,
        [0.331491 * one, 0.395804 * one],
    )
    gru = {
        "x": 0 * one,
        "w": floats([0] * 3, 1, 3, 1),
        "r": floats([0, 0, 1], 1, 3, 1),
        "b": floats([0] * 5 + [1], 1, 6),
        "h0": one,
    }
    for before, expected in ((1, 0.880797), (0, 0.952574)):
        compare(
            make_node("GRU", ["x", "w", "r", "b", "", "h0"], ["", "h"], hidden_size=1, linear_before_reset=before),
            gru,
            tmp_path,
            [expected * one],
        )
    rnn = {
        "x": floats([1, 2, 4], 3, 1, 1),
        "w": floats([1, 1], 2, 1, 1),
        "r": floats([2, 2], 2, 1, 1),
        "lengths": np.int32([2]),
    }
    node = make_node(
        "RNN",
        ["x", "w", "r", "", "lengths"],
        ["y", "h"],
        hidden_size=1,
        direction="bidirectional",
        activations=["Relu"] * 2,
    )
    compare(node, rnn, tmp_path, [floats([1, 5, 4, 2, 0, 0], 3, 2, 1, 1), floats([4, 5], 2, 1, 1)])


@pytest.mark.parametrize("mapping", ["asymmetric", "half_pixel", "pytorch_half_pixel"])
@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_nearest_resize_by_scales_that_f32_cannot_hold(mapping, rounding, tmp_path):
    settings = {"coordinate_transformation_mode": mapping, "nearest_mode": rounding}
    scales = {f"scale{index}": np.float32([each]) for index, each in enumerate([*np.arange(1, 40) / 10, 1 / 3, 2 / 3])}
    nodes = [make_node("Resize", ["x", "", name], [f"by_{name}"], **settings) for name in scales]
    for length in (31, 200):
        x = np.arange(length, dtype=np.float32)
        model = make_model(nodes, {"x": x}, [node.output[0] for node in nodes], scales)
        expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
        for scale, actual, wanted in zip(scales.values(), run_model(model, [x], tmp_path), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, f"at {scale}")


def test_short_time_transform_of_a_signal_with_two_axes(tmp_path):
    x, window = normal(np.random.default_rng(0), 2, 40), np.hanning(8).astype(np.float32)
    spectra = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(x, 8, 1)[:, ::4] * window)
    operands = {"x": x, "step": np.int64(4), "window": window}
    compare(make_node("STFT", list(operands), ["y"]), operands, tmp_path, [np.stack([spectra.real, spectra.imag], -1)])


@pytest.mark.parametrize("size", [1, 2, 5])
def test_determinants(size, tmp_path):
    x = normal(np.random.default_rng(size), 2, 3, size, size)
    x[0, 0, 0, 0] = x[1, 1, :, 0] = 0
    compare(make_node("Det", ["x"], ["y"]), {"x": x}, tmp_path, [np.linalg.det(x)])


@pytest.mark.parametrize(
    ("bands", "length", "rate", "low"), [(8, 16, 8192, 0), (40, 400, 16000, 20), (80, 256, 22050, 0)]
)
def test_mel_weights(bands, length, rate, low, tmp_path):
    operands = {"bands": np.asarray(bands), "length": np.int64(length), "rate": np.int64(rate)}
    operands |= {"low": np.float32(low), "high": np.float32(4000)}
    compare(make_node("MelWeightMatrix", list(operands), ["y"]), operands, tmp_path)


@pytest.mark.parametrize("seed", range(6))
def test_deformable_convolution(seed, tmp_path):
    if newest_opset(tmp_path) < 19:
        pytest.skip("DeformConv came with opset 19")
    random = np.random.default_rng(seed)
    groups, sets = random.integers(1, 3, 2).tolist()
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1], "group": groups, "offset_group": sets}
    operands = {"x": normal(random, 2, 4, 6, 5), "w": normal(random, 6, 4 // groups, 3, 2)}
    operands |= {"offsets": 2 * normal(random, 2, sets * 12, 3, 4), "b": normal(random, 6)}
    if seed % 2:
        operands["mask"] = normal(random, 2, sets * 6, 3, 4)
    compare(make_node("DeformConv", list(operands), ["y"], **window), operands, tmp_path, opset=19)
