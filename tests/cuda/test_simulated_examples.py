"""Trains the two main examples on the simulated GPU, beside the CPU. With SPOOL_TEST_SLOW, in every combination."""

import gzip
import itertools
import json
import re
import struct

import numpy as np
import onnxruntime
import pytest
from simulation import BUILD, IS_SLOW, needs_mpi, run

SETTINGS = [
    pytest.param(*each, marks=[needs_mpi] if each[2] > 1 else [])
    for each in itertools.product(["eager", "compiled"], ["f32", "bf16"], [1, 2])
    if IS_SLOW or each in [("compiled", "f32", 1), ("eager", "bf16", 2)]
]
FILES = ("gpu.onnx", "cpu.onnx")
TOLERANCE = {"f32": 0.01, "bf16": 0.03}


def train(folder, program, flags, mode, dtype, ranks):
    """Returns what the GPU's run printed, after comparing its losses with the CPU's."""
    launcher = ["mpirun", "-n", ranks] if ranks > 1 else []
    words = [*launcher, BUILD / "bin" / program, *flags, "--dtype", dtype, *(["--eager"] if mode == "eager" else [])]
    on_cpu = run([*words, "--device", "cpu", "--output", "cpu.onnx"], cwd=folder)
    on_gpu = run(["--devices", ranks, "--report", "report", *words, "--output", "gpu.onnx"], cwd=folder)
    assert "cuda:0: NVIDIA H100 (simulated)" in on_gpu
    expected, actual = (np.float32(re.findall(r"step \d+/\d+  loss (\S+)", each)) for each in (on_cpu, on_gpu))
    assert expected[-1] < 0.95 * expected[0]
    np.testing.assert_allclose(actual, expected, rtol=TOLERANCE[dtype])

    reports = [json.loads(line) for line in (folder / "report").read_text().splitlines()]
    assert sorted(each["contexts"] for each in reports) == [[rank] for rank in range(ranks)]
    epochs, steps = map(int, re.findall(r"epoch \d+/(\d+)  step \d+/(\d+)", on_gpu)[-1])
    if mode == "compiled" and ranks == 1:
        # A step is launched kernel by kernel, and captured, when its plan is new or an input or a scalar has moved.
        assert epochs * steps - 8 <= reports[0]["graph_launches"] < epochs * steps
    return on_gpu


def outputs(folder, name, inputs):
    return onnxruntime.InferenceSession(folder / name).run(None, inputs)[0]


def first_samples(folder, name, count):
    """Copies the start of one of Fashion-MNIST's files, and returns it."""
    content = gzip.decompress((BUILD / "data/fashion-mnist" / f"{name}.gz").read_bytes())
    shape = (count, 28, 28) if "images" in name else (count,)
    samples = np.frombuffer(content, np.uint8, np.prod(shape), 4 + 4 * len(shape))
    (folder / name).write_bytes(content[:4] + struct.pack(f">{len(shape)}I", *shape) + samples.tobytes())
    return samples.reshape(shape)


@pytest.mark.parametrize(("mode", "dtype", "ranks"), SETTINGS)
def test_resnet(tmp_path, mode, dtype, ranks):
    for name in ("train-images-idx3-ubyte", "train-labels-idx1-ubyte"):
        first_samples(tmp_path, name, 32)
    images = first_samples(tmp_path, "t10k-images-idx3-ubyte", 16)
    labels = first_samples(tmp_path, "t10k-labels-idx1-ubyte", 16)
    # With small batches or a higher rate, rounding alone drives two runs on the CPU several percent apart.
    flags = ["--data", ".", "--epochs", 14, "--batch", 32, "--lr", 0.004]
    output = train(tmp_path, "train_resnet", flags, mode, dtype, ranks)
    logits, on_cpu = (outputs(tmp_path, name, {"image": np.float32(images[:, None] / 255)}) for name in FILES)
    np.testing.assert_allclose(logits, on_cpu, atol=5 * TOLERANCE[dtype] * np.abs(on_cpu).max())
    assert re.findall(r"test accuracy: (.*)%", output)[-1] == f"{100 * np.mean(logits.argmax(1) == labels):.2f}"


@pytest.mark.parametrize(("mode", "dtype", "ranks"), SETTINGS)
def test_char_rnn(tmp_path, mode, dtype, ranks):
    text = (BUILD.parent / "LICENSE").read_bytes()[:8000]
    (tmp_path / "text").write_bytes(text)
    flags = ["--text", "text", "--hidden", 64, "--batch", 4, "--steps", 100, "--epochs", 2, "--lr", 0.01]
    output = train(tmp_path, "train_char_rnn", flags, mode, dtype, ranks)
    # The last 5% is read as four streams.
    tokens = np.int64(list(text[-400:])).reshape(4, 100).T
    logits = outputs(tmp_path, "gpu.onnx", {"tokens": tokens[:-1]})
    losses = np.log(np.exp(logits).sum(2)) - np.take_along_axis(logits, tokens[1:, :, None], 2)[..., 0]
    assert float(re.search(r"validation bits/char: (\S+)", output)[1]) == pytest.approx(losses.mean() / np.log(2), 1e-3)
