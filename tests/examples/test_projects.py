"""The examples that work on a user's own images, lines and series."""

import re

import numpy as np
import onnx
import onnxruntime
from PIL import Image
from programs import run
from safetensors.numpy import save_file

RANDOM = np.random.default_rng(0)


def last_accuracy(result):
    assert result.returncode == 0, result.stderr
    return float(re.findall(r"validation accuracy: (.*)%", result.stdout)[-1])


def test_the_first_program_learns(tmp_path):
    assert float(run("first_program", cwd=tmp_path).stdout.split()[1]) > 0.95


def random_resnet18():
    weights = {}

    def add(conv, norm, outputs, inputs, kernel):
        deviation = (2 / inputs / kernel**2) ** 0.5
        weights[f"{conv}.weight"] = RANDOM.normal(0, deviation, (outputs, inputs, kernel, kernel))
        for name, value in (("weight", 0.5), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            weights[f"{norm}.{name}"] = np.full(outputs, value)

    add("conv1", "bn1", 64, 3, 7)
    for stage, width in enumerate((64, 128, 256, 512), 1):
        for block, inputs in enumerate((max(width // 2, 64), width)):
            prefix = f"layer{stage}.{block}"
            add(f"{prefix}.conv1", f"{prefix}.bn1", width, inputs, 3)
            add(f"{prefix}.conv2", f"{prefix}.bn2", width, width, 3)
            if inputs != width:
                add(f"{prefix}.downsample.0", f"{prefix}.downsample.1", width, inputs, 1)
    return {name: each.astype(np.float16) for name, each in weights.items()}


def test_new_heads_learn_colours(tmp_path):
    for name, colour in (("red", (200, 30, 30)), ("blue", (30, 30, 200))):
        (tmp_path / "images" / name).mkdir(parents=True)
        for index in range(20):
            pixels = (RANDOM.integers(0, 50, (40 + index, 50, 3)) + colour).astype(np.uint8)
            Image.fromarray(pixels).save(tmp_path / "images" / name / f"{index}.jpg")
    save_file(random_resnet18(), tmp_path / "weights")
    flags = ["--data", "images", "--weights", "weights", "--size", 32, "--batch", 8, "--train", "head", "--lr", 0.02]
    assert last_accuracy(run("finetune_resnet", *flags, cwd=tmp_path)) == 100
    images = np.float32([[0.2, 0.2, 0.9], [0.9, 0.2, 0.2]])[..., None, None] * np.ones((32, 32), np.float32)
    (logits,) = onnxruntime.InferenceSession(tmp_path / "finetuned.onnx").run(None, {"image": images})
    assert logits.argmax(1).tolist() == [0, 1]

    (pooling,) = (each for each in onnx.load(tmp_path / "finetuned.onnx").graph.node if "Global" in each.op_type)
    flags = [
        "--data",
        "images",
        "--model",
        "finetuned.onnx",
        "--features",
        pooling.input[0],
        "--size",
        32,
        "--batch",
        8,
    ]
    assert last_accuracy(run("finetune_onnx", *flags, "--epochs", 12, "--output", "again.onnx", cwd=tmp_path)) == 100
    (logits,) = onnxruntime.InferenceSession(tmp_path / "again.onnx").run(None, {"image": images})
    assert logits.argmax(1).tolist() == [0, 1]


def test_lines_of_uneven_length_are_classified(tmp_path):
    for name, letters in (("first", "abc "), ("second", "abd ")):
        lines = ("x" + "".join(RANDOM.choice(list(letters), RANDOM.integers(15, 40))) for _ in range(150))
        (tmp_path / name).write_text("\r\n".join(lines))
    assert last_accuracy(run("classify_text", "--classes", "first", "second", "--hidden", 16, cwd=tmp_path)) > 90
    inputs = {"tokens": np.int64([list(b"xacbccabcddddd"), list(b"xadbddabdadbda")]), "lengths": np.int64([9, 14])}
    (logits,) = onnxruntime.InferenceSession(tmp_path / "classifier.onnx").run(None, inputs)
    assert logits.argmax(1).tolist() == [0, 1]


def test_a_forecaster_streams(tmp_path):
    series = 500 + 40 * np.sin(np.arange(600) / 3)
    (tmp_path / "series.csv").write_text("day,load\n" + "".join(f"d{n},{x}\n" for n, x in enumerate(series)))
    result = run("forecast", "--csv", "series.csv", "--columns", "load", cwd=tmp_path)
    error, baseline = map(float, re.search(r"error: (.*); repeating the last row: (.*)", result.stdout).groups())
    assert error < baseline / 5
    session = onnxruntime.InferenceSession(tmp_path / "forecaster.onnx")
    h = c = np.zeros((1, 1, 32), np.float32)
    forecasts = []
    for value in series[:-1]:
        forecast, h, c = session.run(None, {"rows": np.float32([[[value]]]), "h": h, "c": c})
        forecasts.append(forecast.item())
    assert abs(np.mean(abs(forecasts - series[1:])[479:]) - error) < 1e-3
