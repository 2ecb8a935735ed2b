"""What the tests of the package share."""

import os
import re
import subprocess
from pathlib import Path

PROJECT = Path(__file__).parents[2]
BUILD = Path(os.environ["SPOOL_TEST_BUILD"])


def run(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def samples(page):
    return re.findall(r"```cpp\n(.*?)```", page.read_text(), re.DOTALL)


def write_app(folder, get_spool="find_package(spool REQUIRED)"):
    """Makes a user's project of the README's program."""
    (program,) = samples(PROJECT / "README.md")
    (folder / "app.cpp").write_text(program)
    recipe = (Path(__file__).parent / "app/CMakeLists.txt").read_text()
    (folder / "CMakeLists.txt").write_text(recipe.replace("find_package(spool REQUIRED)", get_spool))


def assert_learns(program, folder):
    assert float(re.search(r"accuracy (\S+)", run(program, cwd=folder))[1]) > 0.9
    assert (folder / "net.onnx").exists()
