"""Matmuls and convolutions of integers are exact, on oneDNN and without it."""

import numpy as np
import pytest
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator
from tool import make_model, run_model

BYTES = [np.uint8, np.int8]


@pytest.fixture(autouse=True, params=["ALL", "AVX2"])
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", request.param)


def draw(random, dtype, *shape):
    return np.asarray(random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))


def multiply(a, b, a_zero, b_zero, folder):
    """The result must be NumPy's, compiled and not."""
    stored = {"b": b, "a_zero": a_zero, "b_zero": b_zero}
    model = make_model([make_node("MatMulInteger", ["a", *stored], ["y"])], {"a": a}, ["y"], stored)
    expected = (np.int64(a) - a_zero) @ (np.int64(b) - b_zero)
    for flags in [[], ["--no-optimize"]]:
        np.testing.assert_array_equal(run_model(model, [a], folder, *flags)[0], np.int32(expected), strict=True)


@pytest.mark.parametrize("left", BYTES)
@pytest.mark.parametrize("right", BYTES)
def test_any_number_of_rows(left, right, tmp_path):
    random = np.random.default_rng(0)
    for rows in [(), (3,), (9,), (2, 11), (49,), (3, 77)]:
        depth, columns = random.integers(1, 700), random.integers(1, 200)
        b_zero = draw(random, right, *([columns] if len(rows) == 1 else []))
        multiply(
            draw(random, left, *rows, depth), draw(random, right, depth, columns), draw(random, left), b_zero, tmp_path
        )


@pytest.mark.parametrize("right", BYTES)
def test_sums_that_f32_and_16_bits_cannot_hold(right, tmp_path):
    a = np.full((20, 9001), 255, np.uint8)
    b = np.full((9001, 33), np.iinfo(right).max, right)
    b[:, ::2] = np.iinfo(right).min
    multiply(a, b, np.uint8(0), right(0), tmp_path)


@pytest.mark.parametrize("seed", range(8))
def test_convolutions(seed, tmp_path):
    random = np.random.default_rng(seed)
    group = [1, 1, 2, 6][seed % 4]
    x = draw(random, BYTES[seed // 4], 2, 6, 11, 13)
    stored = {"w": draw(random, np.int8, 6, 6 // group, 3, 2), "x_zero": draw(random, x.dtype)}
    stored["w_zero"] = draw(random, np.int8)
    window = {name: random.integers(1, 3, 2).tolist() for name in ["strides", "dilations"]}
    node = make_node(
        "ConvInteger", ["x", *stored], ["y"], group=group, pads=random.integers(0, 3, 4).tolist(), **window
    )
    model = make_model([node], {"x": x}, ["y"], stored)
    np.testing.assert_array_equal(run_model(model, [x], tmp_path)[0], ReferenceEvaluator(model).run(None, {"x": x})[0])
