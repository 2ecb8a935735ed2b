"""Runs the example programs and the benchmark as a user would, on small files made here."""

import contextlib
import gzip
import json
import os
import pty
import re
import struct
import subprocess
from xml.etree import ElementTree

import numpy as np
import onnxruntime
import pytest
from programs import IMAGES, LABELS, PROGRAMS, idx, run, striped_images


@pytest.mark.parametrize("mode", [[], ["--eager", "--dtype", "bf16"]])
def test_resnet_learns_and_exports(data, mode):
    # Batch norm's running statistics take about a hundred steps to forget their initial values.
    result = run("train_resnet", "--data", data, "--epochs", 12, "--batch", 10, "--lr", 0.02, *mode, cwd=data)
    assert result.returncode == 0, result.stderr
    assert "\r" not in result.stdout
    images, labels = striped_images(30)
    (logits,) = onnxruntime.InferenceSession(data / "resnet.onnx").run(
        ["logits"], {"image": (images[:, None] / 255).astype(np.float32)}
    )
    accuracy = 100 * np.mean(logits.argmax(1) == labels)
    assert accuracy > 90
    assert re.findall(r"test accuracy: (.*)%", result.stdout)[-1] == f"{accuracy:.2f}"
    chart = ElementTree.parse(data / "resnet-loss.svg")
    assert [len(curve.get("points").split()) for curve in chart.findall("{*}polyline")] == [12 * 10, 12]
    assert "validation accuracy" in [each.text for each in chart.findall("{*}text")]


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        (IMAGES, None, "no such file"),
        (IMAGES, lambda packed: packed[: len(packed) // 2], "cut short"),
        (IMAGES, lambda packed: packed[:-4], "cut short"),
        (IMAGES, lambda packed: gzip.decompress(packed)[:-1], "cut short"),
        (IMAGES, lambda packed: gzip.decompress(packed) + b"x", "more data"),
        (IMAGES, lambda packed: packed[:-8] + bytes(8), "damaged"),
        (IMAGES, lambda _: b"", "cut short"),
        (IMAGES, lambda _: b"<html>Not found</html>", "not an IDX file"),
        (IMAGES, lambda _: struct.pack(">4I", 0x803, 2**32 - 1, 28, 28), "cut short"),
        (IMAGES, lambda _: idx(np.zeros((100, 32, 32))), "[100, 32, 32]"),
        (LABELS, lambda _: idx(np.zeros(99)), "99 labels"),
        (LABELS, lambda _: idx(np.full(100, 10)), "label 10"),
    ],
)
def test_bad_data_is_named(data, name, damage, cause):
    if damage is None:
        (data / name).unlink()
    else:
        (data / name).write_bytes(damage((data / name).read_bytes()))
    result = run("train_resnet", "--data", data, cwd=data)
    assert result.returncode == 1
    assert name in result.stderr
    assert cause in result.stderr
    assert not (data / "resnet.onnx").exists()


@pytest.mark.parametrize(("cell", "mode"), [("lstm", []), ("gru", ["--dtype", "bf16"]), ("rnn", ["--eager"])])
def test_char_rnn_learns_and_exports(tmp_path, cell, mode):
    line = "thé quick brown fox\r\n".encode()
    (tmp_path / "text").write_bytes(line * 1000)
    sizes = ["--hidden", 32, "--batch", 4, "--steps", 32, "--epochs", 4, "--lr", 0.01, *mode]
    result = run("train_char_rnn", "--text", "text", "--cell", cell, *sizes, "--output", "lm.onnx", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "quick brown" in result.stdout
    assert float(re.fullmatch(r"validation bits/char: (.*)", result.stdout.splitlines()[-1])[1]) < 0.5
    tokens = np.array(list(line * 2), np.int64)[:, None]
    (logits,) = onnxruntime.InferenceSession(tmp_path / "lm.onnx").run(None, {"tokens": tokens})
    assert (logits[5:-1].argmax(2) == tokens[6:]).all()
    for saved in ("lm.ckpt", "lm.onnx"):
        flags = ["--sample-from", saved, "--prompt", "thé qu", "--length", 13, "--temperature", 0]
        assert run("train_char_rnn", *flags, cwd=tmp_path).stdout == "thé quick brown fox\n"
    assert not list(tmp_path.glob("char_rnn*"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--text", "absent"], "absent: No such file"),
        (["--text", "."], "Is a directory"),
        (["--text", "short"], "short: has 5 bytes"),
        (["--output", "absent/lm.onnx"], "absent/lm.onnx: No such file"),
        (["--sample-from", "absent.ckpt"], "absent.ckpt: No such file"),
        (["--temperature", "-1"], "--temperature"),
        (["--cell", "transformer"], "--cell"),
        (["--device", "tpu"], "tpu"),
    ],
)
def test_bad_arguments_are_named(tmp_path, arguments, cause):
    (tmp_path / "short").write_text("short")
    result = run("train_char_rnn", *arguments, cwd=tmp_path)
    assert result.returncode == 1
    assert cause in result.stderr


def test_a_terminal_gets_a_bar(tmp_path):
    reader, terminal = pty.openpty()
    arguments = ["--hidden", "4", "--epochs", "1"]
    shown = b""
    with subprocess.Popen([PROGRAMS / "train_char_rnn", *arguments], cwd=tmp_path, stdout=terminal) as program:
        os.close(terminal)
        # A terminal gives a few kilobytes at a time, and an error once its last writer has gone.
        with contextlib.suppress(OSError):
            while part := os.read(reader, 65536):
                shown += part
    assert program.returncode == 0
    assert re.search(rb"\repoch 1/1 \[#{20}\] loss [\d.]+  \d+ bytes/s  0:00 left", shown)
    os.close(reader)


def test_bench_prints_json_lines(tmp_path):
    result = run(
        "spool-bench", "tiny", "cell_loop", "--dtype", "f32", "--mode", "compile", "--seconds", 0, cwd=tmp_path
    )
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert [row["workload"] for row in rows] == ["tiny", "cell_loop"]
    assert list(rows[0]) == ["workload", "device", "dtype", "mode", "first_step_s", "ms", "peak_mb"]
