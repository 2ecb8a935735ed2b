"""Exports each model of the zoo at batch 1, and runs the file at batch 2."""

import os
import subprocess

import numpy as np
import onnxruntime
import pytest
from tool import TOOL, run_files

PROBE = TOOL.with_name("spool-test-probe")
SIDES = {"inception-v3": 107, "xception": 71, "overfeat": 231, "yolo-v1": 448}
NAMES = subprocess.check_output([PROBE, "names", "", ""], text=True).split()
ONE_OF_EACH_BLOCK = {
    "resnet-20",
    "resnet-50",
    "densenet-121",
    "mobilenet-v2",
    "squeezenet-1.1",
    "inception-v3",
    "xception",
}


@pytest.mark.parametrize("name", NAMES if "SPOOL_TEST_SLOW" in os.environ else sorted(ONE_OF_EACH_BLOCK))
def test_a_zoo_model_runs_in_onnx_runtime_and_imports_back(name, tmp_path):
    model, given, logits = (tmp_path / each for each in ("model.onnx", "images.npy", "logits.npy"))
    images = np.random.default_rng(0).normal(size=(2, 3, *[SIDES.get(name, 64)] * 2)).astype(np.float32)
    np.save(given, images)
    subprocess.run([PROBE, "zoo", name, model, given, logits], check=True)
    expected = np.load(logits)
    results = [*onnxruntime.InferenceSession(model).run(None, {"image": images}), *run_files(model, [given], tmp_path)]
    model.unlink()
    for actual in results:
        np.testing.assert_allclose(actual, expected, atol=1e-4 * abs(expected).max(), strict=True)
