"""Checks the library's symbols, and builds the manual's samples."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from project import BUILD, PROJECT, run, samples


def test_only_spools_symbols_are_exported():
    symbols = run("nm", "--dynamic", "--defined-only", "--just-symbols", BUILD / "lib/libspool.so").split()
    assert len(symbols) > 500
    assert [each for each in symbols if not re.match(r"_Z(T[VIS])?NK?5spool", each)] == []


def test_one_process_can_hold_onnx_runtime_too(tmp_path, monkeypatch):
    (program,) = samples(PROJECT / "README.md")
    (tmp_path / "app.cpp").write_text(program.replace("int main()", 'extern "C" void train()'))
    monkeypatch.chdir(tmp_path)
    links = ["-L", BUILD / "lib", f"-Wl,-rpath,{BUILD / 'lib'}", "-lspool"]
    run("c++", "-std=c++20", "-shared", "-fPIC", "-I", PROJECT / "include", "app.cpp", *links)
    library = ctypes.CDLL(tmp_path / "a.out", ctypes.RTLD_GLOBAL)
    points = np.array([[0.1, 0], [2, 2]], np.float32)
    for _ in range(2):
        library.train()
        (logits,) = onnxruntime.InferenceSession("net.onnx").run(None, {"points": points})
        assert logits.argmax(1).tolist() == [0, 1]


def test_the_manuals_samples_compile(tmp_path):
    found = [(page, sample) for page in sorted(PROJECT.glob("docs/*.md")) for sample in samples(page)]
    assert len(found) > 15
    functions = [
        f'#line 1 "{page.name}"\nvoid sample{index}() {{\n{sample}}}' for index, (page, sample) in enumerate(found)
    ]
    (tmp_path / "samples.cpp").write_text("\n".join(functions))
    context = Path(__file__).with_name("manual.h")
    run("c++", "-std=c++20", "-fsyntax-only", "-I", PROJECT / "include", "-include", context, tmp_path / "samples.cpp")


def test_the_architectures_samples_are_the_real_code():
    shown = re.findall(r"```c\+\+\n(.*?)```", (PROJECT / "docs/architecture.md").read_text(), re.DOTALL)
    for sample, path in zip(shown, ["src/ops/elementwise/unary.cpp", "src/compile/passes/lookups.cpp"], strict=True):
        source = "".join((PROJECT / path).read_text().split())
        assert [part for part in sample.split("\n\n") if "".join(part.split()) not in source] == []


MISTAKES = {
    "nn::Linear layer(2, 2); model.append(layer);": "std::move(layer)",
    "nn::Linear layer(2, 2); nn::Sequential steps(layer, relu);": "std::move(layer)",
    "model.append(nn::LSTM(2, 2));": "takes one Tensor and returns one Tensor",
    'model.append("attention", nn::MultiheadAttention(2, 2));': "takes one Tensor and returns one Tensor",
    "model.append(softmax);": "takes one Tensor and returns one Tensor",
    'onnx::save("a", model, {x, x});': "cannot be called with these examples",
    'onnx::save("a", [](const Tensor& y) { return y.numel(); }, {x});': "must return a Tensor",
    'onnx::save("a", [](const Tensor&) {}, {x});': "returns nothing",
    'onnx::save("a", model, std::vector{x});': "in braces",
    'onnx::save("a", std::as_const(lstm), {x});': "cannot be const",
}


@pytest.mark.parametrize(("mistake", "advice"), MISTAKES.items())
def test_a_mistake_gives_one_compiler_error_with_advice(mistake, advice):
    headers = ("nn/attention", "nn/recurrent", "nn/sequential", "onnx")
    lines = [*(f"#include <spool/{name}.h>" for name in headers), "using namespace spool;"]
    source = "\n".join([*lines, f"void f(nn::Sequential& model, nn::LSTM& lstm, Tensor x) {{ {mistake} }}"])
    command = ["c++", "-std=c++20", "-fsyntax-only", "-I", PROJECT / "include", "-x", "c++", "-"]
    output = subprocess.run(command, input=source, capture_output=True, text=True, check=False).stderr
    (error,) = (line for line in output.splitlines() if "error:" in line)
    assert advice in error
