"""Which tensors of a file become parameters, as `spool-onnx info` lists them."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.helper import make_node
from tool import Refused, call, make_model, run_model

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(4, 8)).astype(np.float32)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def listed(model, folder, *flags, kind="parameter"):
    onnx.save(model, folder / "model.onnx")
    lines = call("info", folder / "model.onnx", *flags).splitlines()
    return {line.removeprefix(f"{kind} ").rsplit(": ", 1)[0] for line in lines if line.startswith(f"{kind} ")}


def constant(name, array):
    return make_node("Constant", [], [name], value=numpy_helper.from_array(np.asarray(array)))


def applying(kind, tensors, as_nodes=False, dtype=np.float32, **fields):
    """A model that gives each tensor to a node of its own, beside a function of the input."""
    tensors = {name: np.asarray(array, dtype) for name, array in tensors.items()}
    nodes = [make_node("Tanh", ["x"], ["hidden"])]
    nodes += [make_node(kind, ["hidden", name], [f"{name}_result"]) for name in tensors]
    nodes += [constant(*each) for each in tensors.items() if as_nodes]
    return make_model(nodes, {"x": X}, [f"{name}_result" for name in tensors], {} if as_nodes else tensors, **fields)


def positional_table(length, width):
    angles = np.arange(length)[:, None] / 10000 ** (np.arange(0, width, 2) / width)
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(length, width)


def fourier_basis(length):
    spectrum = np.fft.rfft(np.eye(length), axis=0)
    return np.concatenate([spectrum.real, spectrum.imag])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("as_nodes", [False, True])
def test_tensors_from_formulas_are_not_trained(as_nodes, dtype, tmp_path):
    upper = np.triu(np.ones((6, 6)), 1)
    computed = {
        "causal": np.where(upper, -np.inf, 0),
        "lowest": upper * np.finfo(dtype).min,
        "large": upper * -1e4,
        "attn.bias": 1 - upper,
        "table": positional_table(50, 16)[None],
        "short_table": positional_table(6, 4),
        "padded_table": positional_table(50, 16) * (np.arange(50) != 1)[:, None],
        "distances": -np.abs(np.arange(6) - np.arange(6)[:, None]),
        "slopes": 0.5 ** np.arange(1, 9),
        "grid": np.linspace(-1, 1, 9),
        "hann": np.hanning(17)[:-1],
    }
    learned = {
        "position": normal(1, 50, 16) / 50,
        "gain": 1 + normal(8) / 100,
        "few": normal(4),
        "fresh.gamma": [1] * 8,
    }
    assert listed(applying("Add", computed | learned, as_nodes, dtype), tmp_path) == set(learned)

    bands = np.maximum(0, 1 - np.abs(np.arange(40) - 3.3 * np.arange(1, 11)[:, None]) / 3.3)
    computed = {
        "stft.weight": fourier_basis(16)[:, None] * np.hanning(17)[:-1],
        "inverse": np.linalg.pinv(fourier_basis(20)).T[:, None] * np.hanning(21)[:-1],
        "mel": bands,
        "blur": np.tile(np.outer([1, 2, 1], [1, 2, 1]) / 16, (4, 1, 1, 1)),
    }
    learned = {
        "random": normal(8, 1, 7, 7),
        "zeros": np.zeros((8, 8)),
        "identity": np.eye(8),
        "counted": np.arange(64).reshape(8, 8),
        "pruned": normal(16, 16) * (normal(16, 16) > 1),
    }
    assert listed(applying("Conv", computed | learned, as_nodes, dtype), tmp_path) == set(learned)


def test_random_tensors_are_never_taken_for_formulas(tmp_path):
    shapes = [RANDOM.integers(1, 9, RANDOM.integers(1, 4)) for _ in range(400)]
    tensors = {f"t{index}": normal(*shape) for index, shape in enumerate(shapes)}
    assert listed(applying("Mul", tensors), tmp_path) == set(tensors)


def test_uses_that_show_a_constant(tmp_path):
    nodes = [
        make_node("Sub", ["x", "center"], ["centered"]),
        make_node("Mul", ["centered", "inverse_spread"], ["standard"]),
        make_node("MatMul", ["standard", "matrix"], ["product"]),
        make_node("Add", ["product", "offset"], ["hidden"]),
        make_node("Unsqueeze", ["rates", "axes"], ["column"]),
        make_node("MatMul", ["column", "hidden"], ["angles"]),
        make_node("Cos", ["angles"], ["cosines"]),
        make_node("Greater", ["hidden", "threshold"], ["is_above"]),
        make_node("Clip", ["hidden", "low"], ["clipped"]),
        make_node("Where", ["is_above", "clipped", "cosines"], ["y"]),
    ]
    tensors = {name: normal(8) for name in ("center", "inverse_spread", "threshold")}
    tensors |= {"matrix": normal(8, 8), "offset": np.arange(8, dtype=np.float32), "low": normal(), "axes": [1]}
    tensors["rates"] = np.float32([1, 0.3, 0.1, 0.02, 0.001, 0.0003])
    assert listed(make_model(nodes, {"x": X}, ["y"], tensors), tmp_path) == {"matrix", "offset"}


def test_numbers(tmp_path):
    formula = {"root": 8**-0.5, "eps": 1e-6, "onnx::Mul_3": 0.7315, "val_7": 0.7315, "turn": 2 * np.pi, "tiny": 1e-12}
    learned = {"logit_scale": np.log(100), "gate": 0.7315, "block.gate": 0}
    for producer, more in (("pytorch", {"two"}), ("other", set())):
        model = applying("Mul", formula | learned | {"two": 2}, producer_name=producer)
        assert listed(model, tmp_path) == set(learned) | more
    model = applying("Mul", {"act.w_0": [1], "p2o.helper.constant.1": [0.7315], "six": [6]}, as_nodes=True)
    assert listed(model, tmp_path) == {"act.w_0"}


def test_marks_come_first_and_names_override_them(tmp_path):
    tensors = {"a.table": positional_table(20, 8), "a.noise": normal(8), "b.plain": normal(8), "b.unmarked": normal(8)}
    model = applying("Add", tensors | {"half": 0.5})
    for name, kind in zip(tensors, ("PARAMETER", "BUFFER", "CONSTANT_TENSOR"), strict=False):
        marks = model.graph.value_info.add(name=name).metadata_props
        marks.add(key="pkg.torch.export.graph_signature.InputSpec.kind", value=kind)
    assert listed(model, tmp_path) == {"a.table", "b.unmarked"}
    assert listed(model, tmp_path, kind="buffer") == {"a.noise", "b.plain"}
    assert listed(model, tmp_path, "--trained", "half", "--not-trained", "b") == {"a.table", "half"}
    assert listed(model, tmp_path, "--not-trained", "a.table", "--trained", "a") == {"a.noise", "b.unmarked"}
    with pytest.raises(Refused, match='"a.tab"'):
        listed(model, tmp_path, "--trained", "a.tab")
    with pytest.raises(Refused, match="both"):
        listed(model, tmp_path, "--trained", "a", "--not-trained", "a")


@pytest.mark.parametrize("folded", ["exp", "sigmoid_1", "tanh"])
def test_what_the_newer_exporter_merged_and_folded(folded, tmp_path):
    members = ["first.gain", "second.gain", "fc.weight", "logit_scale", "gate"]
    lines = [f"p_{name.replace('.', '_')}: PARAMETER target='{name}'" for name in members]
    steps = [
        ("Mul", "first.gain", "%p_first_gain"),
        ("Mul", "first.gain", "%p_second_gain"),
        ("Add", "slice_1", "%slice_1"),
        ("MatMul", "val_3", "%p_fc_weight"),
        ("Mul", "gate", "%p_gate"),
        ("Add", "gate", "2.0"),
        ("Mul", folded, f"%{folded}"),
    ]
    nodes = []
    for index, (kind, operand, argument) in enumerate(steps):
        nodes.append(make_node(kind, [f"h{index}", operand], [f"h{index + 1}"]))
        nodes[-1].metadata_props.add(key="pkg.torch.onnx.fx_node", value=f"call(args = (%h{index}, {argument}))")
    tensors = {"first.gain": normal(8), "slice_1": normal(8), "val_3": normal(8, 8)}
    model = make_model(nodes, {"h0": X}, ["h7"], tensors | {"gate": np.float32(2), folded: np.float32(0.7)})
    signature = "\n".join(["# inputs", *lines, "b_pe: BUFFER target='pe' persistent=True", "h0: USER_INPUT"])
    model.graph.metadata_props.add(key="pkg.torch.export.ExportedProgram.graph_signature", value=signature)
    for name in ("first.gain", "gate"):
        marks = model.graph.value_info.add(name=name).metadata_props
        marks.add(key="pkg.torch.export.graph_signature.InputSpec.kind", value="PARAMETER")
    for name, sources in (("slice_1", ["pe", "val_1"]), ("val_3", ["fc.weight"]), (folded, ["logit_scale"])):
        marks = model.graph.value_info.add(name=name).metadata_props
        marks.add(key="pkg.onnxscript.optimizer.folded_from", value=str(sources))
    assert listed(model, tmp_path) == {"first.gain", "second.gain", "fc.val_3", "logit_scale", "gate"}
    expected = ((X * tensors["first.gain"] ** 2 + tensors["slice_1"]) @ tensors["val_3"] * 2 + 2) * 0.7
    np.testing.assert_allclose(run_model(model, [X], tmp_path)[0], expected, rtol=1e-5, atol=1e-4)


def test_made_up_names_go_into_the_module_of_their_node(tmp_path):
    nodes = [
        make_node("MatMul", ["x", "onnx::MatMul_1"], ["a"], "/encoder/layer.0/mlp/mlp.2/MatMul"),
        make_node("MatMul", ["a", "onnx::MatMul_2"], ["b"], "/blocks.1/key/MatMul"),
        make_node("MatMul", ["b", "onnx::MatMul_3"], ["c"], "/blocks.1/query/MatMul"),
        make_node("Add", ["c", "decoder.blocks.1.query.bias"], ["d"], "/blocks.1/query/Add"),
        make_node("MatMul", ["d", "onnx::MatMul_4"], ["y"], "/MatMul"),
    ]
    tensors = {f"onnx::MatMul_{index}": normal(8, 8) for index in range(1, 5)}
    assert listed(
        make_model(nodes, {"x": X}, ["y"], tensors | {"decoder.blocks.1.query.bias": normal(8)}), tmp_path
    ) == {
        "encoder.layer.0.mlp.2.onnx::MatMul_1",
        "decoder.blocks.1.key.onnx::MatMul_2",
        "decoder.blocks.1.query.onnx::MatMul_3",
        "decoder.blocks.1.query.bias",
        "onnx::MatMul_4",
    }


def test_subgraphs_may_repeat_a_name(tmp_path):
    def branch(nodes, weights):
        stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
        return helper.make_graph(nodes, "branch", [], [onnx.ValueInfoProto(name="r")], stored)

    first, second = normal(8, 8), normal(8, 8)
    product = make_node("MatMul", ["x", "w"], ["r"])
    branches = {
        "then_branch": branch([product], {"w": first}),
        "else_branch": branch([constant("w", second), product], {}),
    }
    model = make_model([make_node("If", ["flag"], ["y"], **branches)], {"x": X, "flag": np.asarray(True)}, ["y"])
    assert len(listed(model, tmp_path)) == 2
    for flag, weight in ((True, first), (False, second)):
        np.testing.assert_allclose(run_model(model, [X, np.asarray(flag)], tmp_path)[0], X @ weight, atol=1e-5)
