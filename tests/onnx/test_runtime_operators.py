"""The operators that ONNX Runtime's optimizer and quantizer write, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.helper import make_node, make_opsetid
from tool import Refused, make_model, run_model

onnxruntime.set_default_logger_severity(4)
SEEDS = range(6)


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def reals(self, *shape):
        return self.random.normal(size=shape).astype(np.float32)

    def integers(self, low, high, *shape, dtype=np.int32):
        return np.asarray(self.random.integers(low, high, shape), dtype)

    def bytes(self, dtype, *shape):
        # Without VNNI, ONNX Runtime's products of u8 and large i8 saturate.
        return self.integers(*((0, 256) if dtype == np.uint8 else (-64, 64)), *shape, dtype=dtype)

    def scale(self, *shape):
        return np.asarray(self.random.uniform(0.01, 0.03, shape), np.float32)

    def quantized(self, dtype, *shape):
        return [self.bytes(dtype, *shape), self.scale(), self.bytes(dtype)]

    def one_of(self, *choices):
        return choices[self.random.integers(len(choices))]

    def flag(self):
        return self.one_of(0, 1)

    def maybe(self, value):
        return self.one_of(value, None)


def model_of(kind, operands, outputs=("y",), domain="com.microsoft", version=17, **attributes):
    """The first operand is the input, and the others are initializers or None."""
    names = ["" if array is None else f"x{index}" for index, array in enumerate(operands)]
    while not names[-1]:
        names.pop()
    stored = {name: array for name, array in zip(names[1:], operands[1:], strict=False) if name}
    node = make_node(kind, names, outputs, domain=domain, **attributes)
    model = make_model([node], {"x0": operands[0]}, [name for name in outputs if name], stored, version)
    model.opset_import.append(make_opsetid("com.microsoft", 1))
    return model


def compare_model(model, x, folder, tolerance=1e-4):
    """Integers may be one step off where a value lies close to a tie."""
    session = onnxruntime.InferenceSession(model.SerializeToString())
    expected = session.run(None, {model.graph.input[0].name: x})
    for actual, wanted in zip(run_model(model, [x], folder), expected, strict=True):
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        if wanted.itemsize == 1:
            differences = np.abs(np.int32(actual) - wanted)
            assert differences.max() <= 1 and np.count_nonzero(differences) <= 1 + wanted.size // 20
        else:
            np.testing.assert_allclose(actual, wanted, rtol=tolerance, atol=tolerance)


@pytest.fixture(params=SEEDS)
def draw(request):
    return Draw(request.param)


@pytest.fixture
def compare(tmp_path):
    return lambda kind, operands, **rest: compare_model(model_of(kind, operands, **rest), operands[0], tmp_path)


@pytest.mark.parametrize(
    ("activation", "settings"),
    [("Relu", []), ("Tanh", []), ("Sigmoid", []), ("LeakyRelu", [0.2]), ("HardSigmoid", [0.3, 0.4]), ("Clip", [-1, 2])],
)
def test_fused_activations(activation, settings, compare):
    draw = Draw(len(activation))
    settings = [float(each) for each in settings]
    operands = [draw.reals(2, 4, 6, 5), draw.reals(6, 2, 3, 3), draw.reals(6), draw.maybe(draw.reals(2, 6, 3, 5))]
    window = {"group": 2, "pads": [1] * 4, "strides": [2, 1]}
    compare("FusedConv", operands, activation=activation, activation_params=settings or None, **window)
    if activation != "Clip":
        named = dict(zip(["activation_alpha", "activation_beta"], settings, strict=False))
        operands = [draw.reals(3, 4), draw.reals(5, 4), draw.reals(5)]
        compare("FusedGemm", operands, activation=activation, transB=1, alpha=0.5, beta=2.0, **named)


def test_fused_product(draw, compare):
    flags = {name: draw.flag() for name in ("transA", "transB", "transBatchA", "transBatchB")}

    def operand(which, rows, columns):
        rows, columns = (columns, rows) if flags[f"trans{which}"] else (rows, columns)
        return draw.reals(*((rows, 2, 3) if flags[f"transBatch{which}"] else (2, 3, rows)), columns)

    compare("FusedMatMul", [operand("A", 4, 5), operand("B", 5, 6)], alpha=draw.maybe(0.5), **flags)


def test_gelu(compare):
    draw = Draw(0)
    x, bias = draw.reals(2, 3, 8), draw.reals(8)
    for kind, operands in (("Gelu", [x]), ("BiasGelu", [x, bias]), ("FastGelu", [x]), ("FastGelu", [x, bias])):
        compare(kind, operands)
    for alpha in (None, 1.0):
        compare("QuickGelu", [x], alpha=alpha)


def test_normalizations(draw, compare):
    x, weight, epsilon = draw.reals(2, 3, 8), draw.reals(8), draw.maybe(0.1)
    skip = draw.reals(*draw.one_of((2, 3, 8), (1, 3, 8), (3, 8)))
    shift, bias = draw.maybe(draw.reals(8)), draw.maybe(draw.reals(8))
    with_sum = draw.one_of(["y"], ["y", "", "", "sum"])
    compare("SkipLayerNormalization", [x, skip, weight, shift, bias], outputs=with_sum, epsilon=epsilon)
    compare("SkipSimplifiedLayerNormalization", [x, skip, weight, bias], outputs=with_sum, epsilon=epsilon)
    compare("SimplifiedLayerNormalization", [x, weight], domain="", epsilon=epsilon)
    compare("LayerNormalization", [x, weight, shift], domain="", version=11, epsilon=epsilon)

    segments = draw.maybe(draw.integers(0, 2, 2, 5))
    tables = [draw.reals(9, 8), draw.reals(7, 8), None if segments is None else draw.reals(2, 8)]
    mask = draw.maybe(np.int32(np.arange(5) < [[3], [5]]))
    positions = draw.maybe(draw.integers(0, 7, draw.one_of(1, 2), 5))
    operands = [draw.integers(0, 9, 2, 5), segments, *tables, weight, draw.reals(8), mask, positions]
    compare("EmbedLayerNormalization", operands, outputs=["y", "lengths", "sum"], epsilon=epsilon)


def test_quantized_embedding_normalization(compare):
    draw = Draw(0)
    stored = [draw.quantized(np.uint8, *shape) for shape in ((9, 8), (7, 8), (2, 8), (8,), (8,))]
    values, scales, zero_points = zip(*stored, strict=True)
    mask = np.int32(np.arange(5) < [[3], [5]])
    operands = [draw.integers(0, 9, 2, 5), draw.integers(0, 2, 2, 5), *values, mask, *scales, *zero_points]
    compare("QEmbedLayerNormalization", operands, outputs=["y", "lengths"])


def random_mask(draw, queries, keys):
    """The first key is always kept, so that every query has one."""
    by_query = draw.integers(0, 2, 2, queries, keys) | (np.arange(keys) == 0)
    return draw.one_of(None, by_query, by_query[:, 0], draw.integers(1, keys + 1, 2))


def test_attention(draw, compare):
    past = draw.maybe(draw.reals(2, 2, 3, 2, 4))
    keys, outputs = (5, ["y"]) if past is None else (7, ["y", "present"])
    sizes = [12, 12, 6] if past is None and draw.flag() else None
    width = sum(sizes or [36])
    mask = random_mask(draw, 5, keys)
    settings = {"num_heads": 3, "unidirectional": draw.flag(), "scale": draw.maybe(0.3), "outputs": outputs}
    score_bias = draw.maybe(draw.reals(draw.one_of(1, 2), 3, 5, keys)) if past is None else None
    operands = [draw.reals(2, 5, 8), draw.reals(8, width) / 2, draw.reals(width), mask, past, score_bias]
    compare("Attention", operands, qkv_hidden_sizes=sizes, **settings)
    compare("Attention", [*operands[:3], np.int32([5, 4, 2, 0])], num_heads=3, qkv_hidden_sizes=sizes)

    x, x_scale, x_zero = draw.quantized(np.uint8, 2, 5, 8)
    dtype, columns = draw.one_of(np.uint8, np.int8), draw.one_of((), (36,))
    operands = [x, draw.bytes(dtype, 8, 36), draw.reals(36), x_scale / 4, draw.scale(*columns) / 2, mask, x_zero]
    compare("QAttention", [*operands, draw.bytes(dtype, *columns), past], **settings)


def test_multi_head_attention(draw, compare):
    past = [draw.reals(2, 3, 2, 4), draw.reals(2, 3, 2, 4)] if draw.flag() else []
    keys, outputs = (7, ["y", "key", "value"]) if past else (5, ["y"])
    inputs = [draw.reals(2, 5, 12) for _ in range(3)]
    extras = [draw.maybe(draw.reals(36)), random_mask(draw, 5, keys), draw.maybe(draw.reals(1, 3, 5, keys))]
    settings = {"num_heads": 3, "scale": draw.maybe(0.3)}
    compare("MultiHeadAttention", inputs + extras + past, outputs=outputs, unidirectional=draw.flag(), **settings)
    cached = [draw.reals(2, 3, 6, 4), draw.reals(2, 3, 6, 4)]
    other = [draw.reals(2, 6, 12), draw.reals(2, 6, 9)]
    compare("MultiHeadAttention", [inputs[0], *draw.one_of(cached, other)], **settings)


def test_rotary_embedding(draw, compare):
    turned = draw.one_of(None, 4)
    x = draw.one_of(draw.reals(2, 5, 24), draw.reals(2, 3, 5, 8))
    positions = draw.one_of(np.int64([2]), draw.integers(0, 9, 2, 5, dtype=np.int64))
    tables = [draw.reals(9, (turned or 8) // 2) for _ in range(2)]
    settings = {"rotary_embedding_dim": turned, "num_heads": 3 if turned else None, "interleaved": draw.flag()}
    compare("RotaryEmbedding", [x, positions, *tables], **settings)


@pytest.mark.parametrize(("count", "lengths", "capacity"), [(5, [5, 5], 0), (1, [7, 4], 6), (3, [7], 4)])
def test_group_query_attention(count, lengths, capacity, draw, compare):
    batch = len(lengths)
    parts = [draw.reals(batch, count, heads * 16) for heads in (4, 2, 2)]
    inputs = draw.one_of(parts, [np.concatenate(parts, 2), None, None])
    past = [draw.reals(batch, 2, capacity, 16) for _ in range(2)]
    tables = [draw.reals(9, 8) / 2, draw.reals(9, 8) / 2] if draw.flag() else []
    compare(
        "GroupQueryAttention",
        [*inputs, *past, np.int32(lengths) - 1, np.int32(max(lengths)), *tables],
        outputs=["y", "key", "value"],
        num_heads=4,
        kv_num_heads=2,
        do_rotary=int(bool(tables)),
        rotary_interleaved=draw.flag(),
        local_window_size=draw.maybe(2),
        softcap=draw.maybe(1.5),
        scale=draw.maybe(0.2),
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("seed", range(2))
def test_quantized_elementwise_and_pooling(seed, dtype, compare):
    draw = Draw(seed)
    x, other = draw.quantized(dtype, 2, 3, 6, 5), draw.quantized(dtype, 2, 3, 6, 5)
    result = [draw.scale(), np.asarray(100 if dtype == np.uint8 else -5, dtype)]
    for kind in ("QLinearAdd", "QLinearMul"):
        compare(kind, x + draw.quantized(dtype, 3, 1, 5) + result)
    compare("QLinearSigmoid", x + result)
    compare("QLinearLeakyRelu", x + result, alpha=0.2)
    compare("QLinearGlobalAveragePool", x + result, channels_last=seed)
    window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1], "count_include_pad": draw.flag()}
    compare("QLinearAveragePool", x + result, channels_last=seed, **window)
    shares = [np.float32(1 / 256), np.asarray(np.iinfo(dtype).min, dtype)]
    compare("QLinearSoftmax", x + shares, axis=2, opset=13 if seed else 11)
    compare("QLinearConcat", result + x + other, axis=1)
    compare("QLinearWhere", [draw.reals(2, 3, 6, 5) > 0, *x, *other, *result])


def test_quantized_products(draw, compare):
    dtype, columns = draw.one_of(np.uint8, np.int8), draw.one_of((), (6,))
    x, x_scale, x_zero = draw.quantized(np.uint8, 5, 8)
    weight, scale, zero = draw.bytes(dtype, 8, 6), draw.scale(*columns), draw.bytes(dtype, *columns)
    flip_x, flip_weight = draw.flag(), draw.flag()
    result = draw.one_of([], [np.float32(0.2), np.uint8(120)])
    operands = [x.T.copy() if flip_x else x, x_scale, x_zero, weight.T if flip_weight else weight, scale, zero]
    operands += [draw.maybe(draw.integers(-999, 999, 6)), *result]
    compare("QGemm", operands, transA=flip_x, transB=flip_weight, alpha=draw.maybe(0.5))
    bias = draw.maybe(draw.reals(6))
    compare("MatMulIntegerToFloat", [x, weight, x_scale, scale, draw.maybe(x_zero), draw.maybe(zero), bias])
    compare("DynamicQuantizeMatMul", [draw.reals(2, 5, 8), weight, scale, draw.maybe(zero), bias])


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_product_with_few_bits(bits, draw, compare):
    block, columns = draw.one_of(16, 32), draw.one_of(32, 40, 96)
    blocks = -(-columns // block)
    packed = draw.bytes(np.uint8, 5, -(-blocks * bits // 8))
    zero_points = draw.one_of(None, packed, draw.reals(5, blocks) + 8 if bits == 4 else packed)
    weight = draw.bytes(np.uint8, 5, blocks, block * bits // 8)
    operands = [draw.reals(2, 3, columns), weight, draw.scale(5, blocks), zero_points, None, draw.maybe(draw.reals(5))]
    compare("MatMulNBits", operands, K=columns, N=5, bits=bits, block_size=block)


def test_quantized_lstm(draw, compare):
    direction = draw.one_of("forward", "reverse", "bidirectional")
    count = 2 if direction == "bidirectional" else 1
    shape = draw.one_of((count,), (count, 12))
    state = [draw.maybe(draw.reals(count, 1, 3)) for _ in range(2)]
    operands = [draw.reals(4, 1, 5), draw.bytes(np.int8, count, 5, 12), draw.bytes(np.int8, count, 3, 12)]
    operands += [draw.maybe(draw.reals(count, 24)), None, *state, None]
    operands += [draw.scale(*shape), np.zeros(shape, np.int8), draw.scale(*shape), np.zeros(shape, np.int8)]
    compare("DynamicQuantizeLSTM", operands, outputs=["y", "h", "c"], hidden_size=3, direction=direction)


def test_a_file_that_the_optimizer_wrote(tmp_path):
    draw = Draw(0)
    x = draw.reals(2, 3, 6, 6)
    nodes = [
        make_node("Conv", ["x", "filter"], ["sums"]),
        make_node("Relu", ["sums"], ["image"]),
        make_node("Transpose", ["image"], ["flipped"], perm=[0, 1, 3, 2]),
        make_node("MatMul", ["image", "flipped"], ["scores"]),
        make_node("Flatten", ["scores"], ["features"]),
        make_node("Gemm", ["features", "matrix"], ["logits"]),
        make_node("Tanh", ["logits"], ["y"]),
    ]
    model = make_model(nodes, {"x": x}, ["y"], {"filter": draw.reals(4, 3, 3, 3) / 9, "matrix": draw.reals(64, 5) / 9})
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    optimized = onnx.load(tmp_path / "optimized.onnx")
    assert {"FusedConv", "FusedMatMul", "FusedGemm"} <= {node.op_type for node in optimized.graph.node}
    compare_model(optimized, x, tmp_path)


def test_forms_that_spool_lacks_are_named(tmp_path):
    x, weight = np.ones((1, 2, 4), np.float32), np.ones((4, 12), np.float32)
    for model, cause in (
        (model_of("Attention", [x, weight], num_heads=2, do_rotary=1), "do_rotary"),
        (model_of("Attention", [x, weight], num_heads=3), "does not hold 3 heads"),
        (model_of("BiasGelu", [x]), "input 1 is missing"),
        (model_of("Gelu", [x], form=1), "with the attribute form"),
        (model_of("BeamSearch", [x]), "com.microsoft.BeamSearch"),
    ):
        with pytest.raises(Refused, match=cause):
            run_model(model, [x], tmp_path)
