"""Builds the manual's programs against Spool as users get it."""

import ctypes
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

PROJECT = Path(__file__).parents[2]
BUILD = Path(os.environ["SPOOL_TEST_BUILD"])
FIND = "find_package(spool REQUIRED)"


def run(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def samples(page):
    return re.findall(r"```cpp\n(.*?)```", page.read_text(), re.DOTALL)


def train_and_export(folder, get_spool, *flags):
    (program,) = samples(PROJECT / "README.md")
    (folder / "app.cpp").write_text(program)
    lines = ["cmake_minimum_required(VERSION 3.25)", "project(app CXX)", get_spool, "add_executable(app app.cpp)"]
    (folder / "CMakeLists.txt").write_text("\n".join([*lines, "target_link_libraries(app spool::spool)"]))
    run("cmake", "-B", "build", "-G", "Ninja", *flags, cwd=folder)
    run("cmake", "--build", "build", cwd=folder)
    assert float(re.search(r"accuracy (\S+)", run("build/app", cwd=folder))[1]) > 0.9
    assert (folder / "net.onnx").exists()


def test_an_installed_prefix(tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    train_and_export(tmp_path, FIND, f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}")
    assert "opset 17" in run(tmp_path / "prefix/bin/spool-onnx", "info", tmp_path / "net.onnx")


def test_an_archive_that_is_unpacked_elsewhere(tmp_path):
    run("cpack", "-B", tmp_path / "packed", cwd=BUILD)
    shutil.unpack_archive(*tmp_path.glob("packed/*.tar.gz"), tmp_path / "elsewhere")
    shutil.rmtree(tmp_path / "packed")
    (prefix,) = (tmp_path / "elsewhere").iterdir()
    train_and_export(tmp_path, FIND, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert str(PROJECT) not in run("ldd", tmp_path / "build/app") + (tmp_path / "build/build.ninja").read_text()


@pytest.mark.skipif("SPOOL_TEST_SLOW" not in os.environ, reason="it builds the library again; set SPOOL_TEST_SLOW")
def test_fetch_content(tmp_path):
    commit = run("git", "rev-parse", "HEAD", cwd=PROJECT).strip()
    fetch = f"FetchContent_Declare(spool GIT_REPOSITORY {PROJECT.as_uri()} GIT_TAG {commit})"
    prefixes = re.search(r"^CMAKE_PREFIX_PATH:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]
    script = f"include(FetchContent)\n{fetch}\nFetchContent_MakeAvailable(spool)"
    train_and_export(tmp_path, script, f"-DCMAKE_PREFIX_PATH={prefixes}")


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


def test_the_architectures_sample_is_the_real_code():
    (sample,) = re.findall(r"```c\+\+\n(.*?)```", (PROJECT / "docs/architecture.md").read_text(), re.DOTALL)
    assert "".join(sample.split()) in "".join((PROJECT / "src/ops/unary.cpp").read_text().split())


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
