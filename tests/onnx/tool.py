"""Runs models through spool-onnx, and builds small ones."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

TOOL = Path(os.environ["SPOOL_TEST_BUILD"]) / "bin" / "spool-onnx"


class Refused(Exception):
    def __init__(self, cause, output):
        super().__init__(cause)
        self.output = output


def call(*arguments):
    result = subprocess.run([TOOL, *map(str, arguments)], capture_output=True, text=True, errors="replace", timeout=120)
    assert result.returncode in (0, 1), f"it crashed: {result.returncode} {result.stderr}"
    if result.returncode == 1:
        assert result.stderr.startswith("spool-onnx: ")
        raise Refused(result.stderr, result.stdout)
    return result.stdout


def read_tensors(folder, stem):
    paths = [folder / f"{stem}_{index}.pb" for index in range(len(list(folder.glob(f"{stem}_*.pb"))))]
    return paths, [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def run_files(model, inputs, out, *flags):
    for stale in out.glob("output_*.pb"):
        stale.unlink()
    call("run", model, *inputs, "--out", out, "--device", os.environ.get("SPOOL_TEST_DEVICE", "cpu"), *flags)
    return read_tensors(out, "output")[1]


def run_model(model, inputs, folder, *flags):
    """`model` is a ModelProto, or the bytes of a file."""
    (folder / "model.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    paths = [folder / f"input_{index}.npy" for index in range(len(inputs))]
    for path, array in zip(paths, inputs, strict=True):
        np.save(path, array)
    return run_files(folder / "model.onnx", paths, folder, *flags)


def make_model(nodes, inputs, outputs, initializers=None, opset=17, **fields):
    """`inputs` and `initializers` map names to arrays, and `outputs` are names."""

    def described(name, array):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)

    graph = helper.make_graph(
        nodes,
        "test",
        [described(*each) for each in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (initializers or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9, **fields)


def newest_opset(folder):
    """Of the libonnx that Spool was built on, which says so when it refuses a later one."""
    try:
        run_model(make_model([helper.make_node("Abs", ["x"], ["y"])], {}, ["y"], opset=9999), [], folder)
    except Refused as refusal:
        return int(str(refusal).split()[-1])
    raise AssertionError("opset 9999 was not refused")
