"""Files with unusual structure, and bad ones."""

import json
import os

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper
from onnx.helper import make_node
from tool import Refused, call, make_model, run_model

X = np.float32([1, -2, 3])


def model_of(*nodes, **fields):
    return make_model(list(nodes), {"x": X}, ["y"], **fields)


def weighted():
    return model_of(make_node("Add", ["x", "w"], ["y"]), initializers={"w": X})


def expect_refusal(model, folder, *parts):
    with pytest.raises(Refused) as refusal:
        run_model(model, [X], folder)
    assert all(part in str(refusal.value) for part in parts), refusal.value
    assert not (folder / "output_0.pb").exists()


def function(name, *nodes, **fields):
    return helper.make_function("local", name, ["a"], ["b"], nodes, [helper.make_opsetid("", 17)], **fields)


def local_call(name, source="a", result="b", **attributes):
    return make_node(name, [source], [result], domain="local", **attributes)


def test_local_functions_take_attributes(tmp_path):
    leaky = make_node("LeakyRelu", ["a"], ["b"])
    leaky.attribute.append(AttributeProto(name="alpha", ref_attr_name="slope", type=AttributeProto.FLOAT))
    calls = [local_call("Leaky", "x", "t", slope=0.5), local_call("Leaky", "t", "y")]
    model = model_of(*calls, functions=[function("Leaky", leaky, attributes=["slope"])])
    np.testing.assert_allclose(run_model(model, [X], tmp_path)[0], [1, -0.01, 3])


def test_nodes_may_be_out_of_order(tmp_path):
    model = model_of(make_node("Neg", ["t"], ["y"]), make_node("Abs", ["x"], ["t"]))
    assert run_model(model, [X], tmp_path)[0].tolist() == [-1, -2, -3]


def external(location, **entries):
    model = weighted()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


def test_external_data_stays_within_the_folder(tmp_path):
    folder = tmp_path / "model"
    (folder / "data").mkdir(parents=True)
    (tmp_path / "secret").write_bytes(X.tobytes())
    (folder / "data/weights").write_bytes(b"12345" + X.tobytes())
    os.symlink(tmp_path / "secret", folder / "link")
    for location in ("../secret", tmp_path / "secret", "link", "data/../../secret"):
        expect_refusal(external(location), folder, "outside the model's folder")
    expect_refusal(external("absent"), folder, "absent", "No such file")
    expect_refusal(external("data/weights", offset=6), folder, "cut short")
    expect_refusal(external("data/weights", offset=-1), folder, "not a number")
    expect_refusal(external("data/weights", length=2**40), folder, "does not fit")
    assert run_model(external("data/weights", offset=5, length=12), [X], folder)[0].tolist() == [2, -4, 6]


def test_a_download_caches_links_are_followed(tmp_path):
    for name in ("blobs", "snapshot"):
        (tmp_path / name).mkdir()
    (tmp_path / "blobs/2").write_bytes(X.tobytes())
    os.symlink("../blobs/1", tmp_path / "snapshot/model.onnx")
    os.symlink("../blobs/2", tmp_path / "snapshot/weights")
    assert run_model(external("weights"), [X], tmp_path / "snapshot")[0].tolist() == [2, -4, 6]


def test_damaged_protobuf(tmp_path):
    whole = weighted().SerializeToString()
    for contents in (whole[: len(whole) // 2], b"version https://git-lfs.github.com/spec/v1\n"):
        expect_refusal(contents, tmp_path, "model.onnx", "damaged")
    expect_refusal(b"", tmp_path, "no graph")


@pytest.mark.parametrize(
    ("dims", "cause"), [([2**62, 4], "overflows"), ([2**40], "12 bytes"), ([-3], "negative"), ([1] * 9, "8 axes")]
)
def test_sizes_that_do_not_fit_the_data(tmp_path, dims, cause):
    model = weighted()
    model.graph.initializer[0].dims[:] = dims
    expect_refusal(model, tmp_path, '"w"', cause)


def test_broken_graphs(tmp_path):
    expect_refusal(
        model_of(make_node("Add", ["x", "t"], ["y"], "first"), make_node("Neg", ["y"], ["t"])), tmp_path, "cycle"
    )
    expect_refusal(model_of(make_node("Add", ["x", "t"], ["y"], "adder")), tmp_path, '"t" is missing', "adder")
    expect_refusal(model_of(make_node("Neg", ["x"], ["y"]), make_node("Abs", ["x"], ["y"])), tmp_path, "twice")
    expect_refusal(model_of(make_node("Relu", ["x"], ["y"], "mine", slope=2)), tmp_path, "slope", "mine")
    expect_refusal(model_of(make_node("Flatten", ["x"], ["y"], "flat", axis=2**40)), tmp_path, "out of range", "flat")


def test_nesting_has_limits(tmp_path):
    node = make_node("Neg", ["x"], ["y"])
    for _ in range(26):
        branch = helper.make_graph([node], "branch", [], [onnx.ValueInfoProto(name="y")])
        node = make_node("If", ["x"], ["y"], then_branch=branch)
    expect_refusal(model_of(node), tmp_path, "more than 24 deep")
    expect_refusal(
        model_of(local_call("F", "x", "y"), functions=[function("F", local_call("F"))]), tmp_path, "calls itself"
    )

    def tenfold(level):
        names = ["a", *map(str, range(9)), "b"]
        return function(f"F{level}", *(local_call(f"F{level + 1}", *names[n : n + 2]) for n in range(10)))

    functions = [*map(tenfold, range(12)), function("F12", make_node("Neg", ["a"], ["b"]))]
    expect_refusal(model_of(local_call("F0", "x", "y"), functions=functions), tmp_path, "expand to more than")


def test_all_that_is_lacking_is_listed(tmp_path):
    nodes = [
        make_node("StringNormalizer", ["x"], ["t"], "lower_case"),
        local_call("Mine", "t", "u"),
        make_node("Constant", [], ["s"], value_string="text"),
        make_node("Add", ["u", "s"], ["y"]),
    ]
    expect_refusal(model_of(*nodes), tmp_path, "StringNormalizer", "lower_case", "local.Mine", "value_string")
    with pytest.raises(Refused, match="cannot be loaded") as refusal:
        call("info", tmp_path / "model.onnx")
    report = refusal.value.output
    assert "input x: f32 [3]" in report and report.count("unsupported:") == 3


def test_inputs_are_checked(tmp_path):
    for inputs, cause in (
        ([X[:2]], r"must be f32 \[3\], but is f32 \[2\]"),
        ([np.int64(X)], "but is i64"),
        ([], "takes 1 inputs"),
    ):
        with pytest.raises(Refused, match=cause):
            run_model(weighted(), inputs, tmp_path)
    assert json.loads(call("bench", tmp_path / "model.onnx", "--seconds", 0))["runs"] == 3


def test_info_fails_on_what_cannot_be_loaded(tmp_path):
    for model, cause in ((external("absent"), "No such file"), (model_of(make_node("Neg", ["t"], ["y"])), "missing")):
        onnx.save(model, tmp_path / "model.onnx")
        with pytest.raises(Refused, match=cause):
            call("info", tmp_path / "model.onnx")


def test_bench_takes_open_sizes_by_name(tmp_path):
    nodes = [
        make_node("Concat", ["past", "new"], ["all"], axis=1),
        make_node("Concat", ["all", "mask"], ["both"], axis=0),
        make_node("Reshape", ["both", "shape"], ["y"]),
    ]
    model = make_model(nodes, {}, ["y"], {"shape": np.int64([4, 7])})
    for name, length in (("past", "before"), ("new", "now"), ("mask", "before + now")):
        model.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", length]))
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "past.npy", np.ones((2, 4), np.float32))

    def bench(*flags):
        return json.loads(call("bench", tmp_path / "model.onnx", "--seconds", 0, *flags))["runs"]

    assert bench("--size", "batch=2", "--size", "before=6") == 3
    assert bench("--size", "2,now=5") == 3
    assert bench("--size", "past=2x7", "--size", "now=0") == 3
    assert bench(tmp_path / "past.npy", "--size", 3) == 3
    for size, cause in (
        ("2", r"shapes \[2, 2\], \[2, 2\], \[2, 4\]"),
        ("other=2", "batch, before"),
        ("now=-1", "not a size"),
    ):
        with pytest.raises(Refused, match=cause):
            bench("--size", size)
