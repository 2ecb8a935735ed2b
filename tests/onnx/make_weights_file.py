"""Writes weights.onnx, for the C++ tests. It holds a tensor in each of the places where exporters put them."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

random = np.random.default_rng(0)


def normal(*shape):
    return np.asarray(random.normal(size=shape), np.float32)


def matrix(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [3, 3])


def branch(output):
    gain = make_node("Constant", [], ["gain"], value=numpy_helper.from_array(normal(3)))
    return helper.make_graph([gain, make_node("Mul", ["scaled", "gain"], [output])], output, [], [matrix(output)])


nodes = [
    make_node("MatMul", ["x", "onnx::MatMul_7"], ["product"], "/layer.0/fc/MatMul"),
    make_node("Add", ["product", "layer.0.fc.bias"], ["scores"], "/layer.0/fc/Add"),
    make_node("Add", ["scores", "layer.0.mask"], ["masked"], "/layer.0/Add"),
    make_node("Softmax", ["masked"], ["shares"], "/layer.0/Softmax"),
    make_node("Gemm", ["shares", "head.weight"], ["logits"], "/head/Gemm"),
    make_node("Mul", ["logits", "logit_scale"], ["scaled"], "/Mul"),
    make_node("ReduceSum", ["x"], ["total"], keepdims=0),
    make_node("Greater", ["total", "zero"], ["is_positive"]),
    make_node("If", ["is_positive"], ["y"], then_branch=branch("one"), else_branch=branch("other")),
]
stored = {
    "layer.0.mask": np.triu(np.full((3, 3), -np.inf, np.float32), 1),
    "layer.0.fc.bias": normal(3),
    "head.weight": normal(3, 3),
    "logit_scale": np.float32(1.5),
    "zero": np.float32(0),
    "onnx::MatMul_7": normal(3, 3),
}
initializers = [numpy_helper.from_array(np.asarray(array), name) for name, array in stored.items()]
graph = helper.make_graph(nodes, "weights", [matrix("x")], [matrix("y")], initializers)
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
onnx.save(model, Path(__file__).with_name("weights.onnx"))
