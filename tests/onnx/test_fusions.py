"""Layers that an exporter has taken apart run as one op, and what only looks like one keeps its own meaning."""

import subprocess

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node
from tool import TOOL, make_model, newest_opset, run_model

onnxruntime.set_default_logger_severity(4)


class Builder:
    """`builder.Add(a, b)` adds a node. An operand is the name of a value, a number, or an array, which is a weight."""

    def __init__(self):
        self.nodes, self.weights, self.also_outputs = [], {}, []
        self.random = np.random.default_rng(0)

    def reals(self, *shape):
        return self.random.normal(size=shape).astype(np.float32)

    def __getattr__(self, kind):
        def add(*operands, **attributes):
            inputs = [self.name_of(each) for each in operands]
            self.nodes.append(make_node(kind, inputs, [f"value{len(self.nodes)}"], **attributes))
            return self.nodes[-1].output[0]

        return add

    def name_of(self, operand):
        if isinstance(operand, str):
            return operand
        if isinstance(operand, np.ndarray):
            self.weights[name := f"weight{len(self.weights)}"] = operand
            return name
        return self.Constant(value=numpy_helper.from_array(np.float32(operand)))


def linear(b, bias=(6,)):
    return b.Add(b.reals(*bias), b.MatMul("x", b.reals(6, 6)))


def layer_norm(b, axis=-1, second_axis=None, power=2, weight=(6,), shares=False):
    centered = b.Sub("x", b.ReduceMean("x", axes=[axis]))
    b.also_outputs += [centered] * shares
    variance = b.ReduceMean(b.Pow(centered, power), axes=[second_axis or axis])
    return b.Add(b.Mul(b.reals(*weight), b.Div(centered, b.Sqrt(b.Add(variance, 0.1)))), b.reals(6))


def gelu(b, divisor=2**0.5, other="x"):
    other = other if other == "x" else b.Neg("x")
    return b.Mul(b.Mul(other, b.Add(b.Erf(b.Div("x", divisor)), 1)), 0.5)


def tanh_gelu(b):
    inner = b.Mul(b.Add("x", b.Mul(b.Pow("x", 3), 0.044715)), (2 / np.pi) ** 0.5)
    return b.Mul(b.Mul("x", 0.5), b.Add(b.Tanh(inner), 1))


def attention(b, scale=("Div", 3), mask=(2, 1, 1, 6), axis=-1, keys=(2, 6, 6, 6), cast=False):
    scores = b.MatMul("x", b.reals(*keys))
    scores = getattr(b, scale[0])(scores, scale[1]) if scale else scores
    weights = b.Softmax(b.Add(b.reals(*mask), scores) if mask else scores, axis=axis)
    return b.MatMul(b.Cast(weights, to=TensorProto.FLOAT) if cast else weights, b.reals(2, 6, 6, 5))


def guarded_attention(b, keys=(2, 6, 6, 6)):
    mask = np.where(np.tri(6, k=-2, dtype=bool), 0, -np.inf).astype(np.float32)
    weights = b.Softmax(b.Add(b.MatMul("x", b.reals(*keys)), mask), axis=-1)
    zero = b.Constant(value=numpy_helper.from_array(np.zeros(1, np.float32)))
    return b.MatMul(b.Where(b.IsNaN(weights), zero, weights), b.reals(2, 6, 6, 5))


def convolution(b, *bounds, shares=False):
    sums = b.Conv("x", b.reals(4, 6, 3, 3), pads=[1, 1, 0, 2])
    b.also_outputs += [sums] * shares
    return b.Clip(sums, *bounds) if bounds else b.Relu(sums)


def quantized_linear(b, scale=(7,)):
    b.nodes.append(make_node("DynamicQuantizeLinear", ["x"], ["steps", "size", "zero"]))
    sums = b.MatMulInteger("steps", np.int8(b.reals(6, 7) * 16), "zero", np.int8(b.reals(7) * 3))
    return b.Add(b.reals(7), b.Mul(b.Cast(sums, to=TensorProto.FLOAT), b.Mul("size", b.reals(*scale))))


# Each graph comes with an op of its nodes, and whether that still runs.
CASES = {
    "linear": (linear, "add", False),
    "linear_with_a_broadcast_bias": (lambda b: linear(b, (1, 1, 6)), "add", False),
    "linear_with_a_bias_by_row": (lambda b: linear(b, (6, 1)), "add", True),
    "linear_with_a_bias_of_more_axes": (lambda b: linear(b, (1, 1, 1, 1, 6)), "add", True),
    "layer_norm": (layer_norm, "sqrt", False),
    "layer_norm_by_a_positive_axis": (lambda b: layer_norm(b, 3), "sqrt", False),
    "norm_of_another_axis": (lambda b: layer_norm(b, 2), "sqrt", True),
    "norm_of_two_different_axes": (lambda b: layer_norm(b, -1, 2), "sqrt", True),
    "norm_with_another_power": (lambda b: layer_norm(b, power=4), "sqrt", True),
    "norm_with_a_weight_by_row": (lambda b: layer_norm(b, weight=(6, 1)), "sqrt", True),
    "norm_whose_inner_value_is_an_output": (lambda b: layer_norm(b, shares=True), "sqrt", True),
    "gelu": (gelu, "erf", False),
    "gelu_by_tanh": (tanh_gelu, "tanh", False),
    "gelu_with_another_divisor": (lambda b: gelu(b, 1.41), "erf", True),
    "gelu_of_two_values": (lambda b: gelu(b, other="-x"), "erf", True),
    "attention": (attention, "softmax", False),
    "attention_with_a_factor_and_a_cast": (lambda b: attention(b, ("Mul", -0.2), cast=True), "softmax", False),
    "attention_without_scale_or_mask": (lambda b: attention(b, None, None), "softmax", False),
    "attention_over_queries": (lambda b: attention(b, axis=2), "softmax", True),
    "attention_with_shared_keys": (lambda b: attention(b, keys=(6, 6)), "softmax", True),
    "attention_whose_mask_adds_an_axis": (lambda b: attention(b, mask=(3, 1, 1, 1, 6)), "softmax", True),
    "attention_with_a_scale_by_head": (lambda b: attention(b, ("Mul", b.reals(6, 1, 1))), "softmax", True),
    "guarded_attention": (guarded_attention, "softmax", False),
    "guarded_attention_with_shared_keys": (lambda b: guarded_attention(b, (6, 6)), "sum", True),
    "quantized_linear": (quantized_linear, "add", False),
    "quantized_linear_with_one_scale": (lambda b: quantized_linear(b, ()), "add", False),
    "quantized_linear_with_a_scale_by_row": (lambda b: quantized_linear(b, (6, 1)), "add", True),
    "rectified_convolution": (convolution, "relu", False),
    "clipped_convolution": (lambda b: convolution(b, -1, 2), "clamp", False),
    "convolution_with_crossed_bounds": (lambda b: convolution(b, 2, 1), "clamp", True),
    "convolution_that_is_an_output": (lambda b: convolution(b, shares=True), "relu", True),
}


@pytest.mark.parametrize(("build", "op", "still_runs"), CASES.values(), ids=CASES)
def test_graph(build, op, still_runs, tmp_path):
    builder = Builder()
    x = builder.reals(2, 6, 6, 6)
    result = build(builder)
    model = make_model(builder.nodes, {"x": x}, [result, *builder.also_outputs], builder.weights)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})
    for actual, wanted in zip(run_model(model, [x], tmp_path), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5, strict=True)
    flags = ["--device", "cpu", "--seconds", "0.001", "--no-optimize", "--explain"]
    profile = subprocess.run(
        [TOOL, "bench", tmp_path / "model.onnx", *flags], capture_output=True, text=True, check=True
    ).stderr
    assert (op in profile.split()) == still_runs, profile


def test_a_query_that_sees_no_key_gets_zeros_from_the_attention_operator(tmp_path):
    if newest_opset(tmp_path) < 23:
        pytest.skip("this libonnx has no Attention")
    builder = Builder()
    x = builder.reals(1, 2, 5, 4)
    result = builder.Attention("x", "x", "x", np.tri(5, k=-1, dtype=bool))
    [y] = run_model(make_model(builder.nodes, {"x": x}, [result], builder.weights, opset=23), [x], tmp_path)
    np.testing.assert_array_equal(y[:, :, 0], 0)
    np.testing.assert_allclose(y[:, :, 1], x[:, :, 0], rtol=1e-6)
