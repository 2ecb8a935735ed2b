"""Checks the models that the C++ tests exported, with ONNX's checker and ONNX Runtime."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

EXPORTS = Path(os.environ["SPOOL_TEST_EXPORTS"])
MODELS = sorted(path.parent.name for path in EXPORTS.glob("*/model.onnx"))
DTYPES = {"f32": np.float32, "f64": np.float64, "i64": np.int64, "i32": np.int32, "boolean": np.bool_}


def read_tensors(path):
    rows = (line.split(";") for line in path.read_text().splitlines())
    return [
        np.array(values.split(), float).astype(DTYPES[dtype]).reshape(json.loads(shape))
        for dtype, shape, values in rows
    ]


def load(name):
    return onnx.load(EXPORTS / name / "model.onnx")


def runner(name):
    session = onnxruntime.InferenceSession(EXPORTS / name / "model.onnx", providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def axes(value):
    return [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim]


@pytest.mark.parametrize("name", MODELS)
def test_runtime_gives_spools_results(name):
    onnx.checker.check_model(load(name), full_check=True)
    run = runner(name)
    cases = sorted((EXPORTS / name).glob("*.inputs"))
    assert cases
    for case in cases:
        for actual, expected in zip(run(read_tensors(case)), read_tensors(case.with_suffix(".outputs")), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)


def test_files_are_for_older_runtimes_and_keep_their_names():
    model = load("resnet")
    assert (model.ir_version, model.opset_import[0].version) == (8, 17)
    assert [(each.name, axes(each)) for each in model.graph.input] == [("image", ["batch", 3, "height", "width"])]
    assert [(each.name, axes(each)) for each in model.graph.output] == [("logits", ["batch", 5])]
    names = {each.name for each in model.graph.initializer}
    assert {"conv1.weight", "bn1.running_var", "layer2.0.downsample.0.weight", "fc.bias"} <= names


def test_initializers_are_marked_as_in_pytorchs_files():
    graph = load("marks").graph
    key = "pkg.torch.export.graph_signature.InputSpec.kind"
    kinds = {each.name: {mark.key: mark.value for mark in each.metadata_props}[key] for each in graph.value_info}
    assert set(kinds) == {each.name for each in graph.initializer}
    assert (kinds.pop("scale"), kinds.pop("shift")) == ("PARAMETER", "BUFFER")
    assert list(kinds.values()) == ["CONSTANT_TENSOR"] * 2


def test_graphs_stay_plain():
    def operators(name):
        return [node.op_type for node in load(name).graph.node]

    assert set(operators("resnet")) <= {
        *("Conv", "BatchNormalization", "Relu", "Add", "MaxPool", "GlobalAveragePool", "Flatten", "Gemm")
    }
    assert operators("last_rows") == ["Shape", "Add", "Max", "Slice"]
    assert operators("scale_factor") == ["Resize"]
    assert len(operators("padded_to_multiple")) <= 6


def test_a_shared_weight_is_stored_once():
    assert [each.name for each in load("shared_weight").graph.initializer] == ["0.weight"]


def test_recurrent_layers_are_single_nodes_with_plain_weights():
    graph = load("language_model").graph
    layers = [node for node in graph.node if node.op_type == "LSTM"]
    assert [node.input[1:3] for node in layers] == [[f"lstm.weight_ih_l{n}", f"lstm.weight_hh_l{n}"] for n in (0, 1)]
    assert {name for node in layers for name in node.input[1:4]} <= {each.name for each in graph.initializer}
    assert axes(graph.output[0]) == ["time", "batch", 11]


def test_feeding_the_state_back_equals_one_long_call():
    run = runner("streaming")
    sequence, *state = read_tensors(EXPORTS / "streaming" / "0.inputs")
    outputs = []
    for step in sequence:
        output, *state = run([step[None], *state])
        outputs.append(output[0])
    for actual, expected in zip([outputs, *state], read_tensors(EXPORTS / "streaming" / "0.outputs"), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
