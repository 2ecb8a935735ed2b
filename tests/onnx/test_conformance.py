"""Runs ONNX's own test data, from the installed package."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from tool import Refused, call, newest_opset, read_tensors, run_files

DATA = Path(onnx.__file__).parent / "backend/test/data"
DTYPES = {
    getattr(TensorProto, name)
    for name in ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "INT64", "INT32", "INT16", "INT8", "UINT8", "BOOL")
}
# Their expected values come from NumPy's random stream.
RANDOM = re.compile(r"bernoulli|training_dropout(?!_zero)")


def has_plain_tensors(case):
    graph = onnx.load(case / "model.onnx").graph
    return all(value.type.tensor_type.elem_type in DTYPES for value in [*graph.input, *graph.output])


def compare(actual, expected, by_shape=False):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if by_shape:
        return
    if expected.dtype.kind in "iub":
        np.testing.assert_array_equal(actual, expected)
    else:
        slack = 10 if expected.dtype.itemsize == 2 else 1
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=1e-3 * slack, atol=1e-4 * slack)


def outcome(case, out):
    try:
        for data in sorted(case.glob("test_data_set_*")):
            inputs, expected = read_tensors(data, "input")[0], read_tensors(data, "output")[1]
            for flags in ([], ["--no-optimize"]):
                for pair in zip(run_files(case / "model.onnx", inputs, out, *flags), expected, strict=True):
                    compare(*pair, by_shape=RANDOM.search(case.name))
    except Refused as refusal:
        return "refused", str(refusal)
    except (AssertionError, ValueError) as error:
        return "wrong", str(error)
    return "passed", ""


def test_every_case_passes_or_is_refused(tmp_path):
    cases = [path.parent for path in sorted(DATA.glob("*/*/model.onnx")) if has_plain_tensors(path.parent)]
    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(lambda case: outcome(case, tmp_path / case.parent.name / case.name), cases))
    for case, (kind, cause) in zip(cases, outcomes, strict=True):
        if kind != "passed":
            print(kind, case.name, " ".join(cause.replace(str(case), "").split())[:250])
    kinds = [kind for kind, _ in outcomes]
    print(f"{kinds.count('passed')} of {len(cases)} pass")
    assert "wrong" not in kinds
    # Debian 12's libonnx ends at opset 17, and so at about a third of the cases.
    assert kinds.count("passed") >= (1577 if newest_opset(tmp_path) >= 27 else 600)


@pytest.mark.parametrize("path", sorted(DATA.glob("light/*.onnx")), ids=lambda path: path.stem)
def test_the_light_models_run(path, tmp_path):
    count = 3 * 224 * 224
    np.save(tmp_path / "image.npy", (np.arange(count).reshape(1, 3, 224, 224) / count).astype(np.float32))
    (actual,) = run_files(path, [tmp_path / "image.npy"], tmp_path)
    compare(actual, onnx.numpy_helper.to_array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb"))))


def test_the_tool_lists_an_operator_in_each_row():
    rows = call("operators").splitlines()
    assert "| Conv | Imported directly |" in rows
    assert "| Celu | Through ONNX's function body |" in rows
    assert "| StringNormalizer | Refused |" in rows
