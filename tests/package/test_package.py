"""Installs Spool, and builds the manual's programs against that alone."""

import os
import re
import subprocess
from pathlib import Path

PROJECT = Path(__file__).parents[2]

CMAKE = """
cmake_minimum_required(VERSION 3.25)
project(app CXX)
find_package(spool REQUIRED)
add_executable(app app.cpp)
target_link_libraries(app spool::spool)
"""


def test_the_readmes_program_runs_against_an_installed_spool(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    (program,) = re.findall(r"```cpp\n(.*?)```", (PROJECT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "app.cpp").write_text(program)
    (tmp_path / "CMakeLists.txt").write_text(CMAKE)
    run("cmake", "--install", os.environ["SPOOL_TEST_BUILD"], "--prefix", tmp_path / "prefix")
    run("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}")
    run("cmake", "--build", "build")
    assert float(re.search(r"accuracy (\S+)", run("build/app"))[1]) > 0.9
    assert (tmp_path / "net.onnx").exists()
