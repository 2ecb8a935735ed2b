"""Brings Spool into another project's build."""

import json
import os
import re

import pytest
from project import BUILD, PROJECT, assert_learns, run, write_app


def configure(folder, *flags):
    prefixes = re.search(r"^CMAKE_PREFIX_PATH:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]
    run("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefixes}", *flags, cwd=folder)


def optimization(folder, *flags):
    """Returns the levels in force for the user's program, and for Spool's sources."""
    configure(folder, "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", *flags)
    users, spools = set(), set()
    for entry in json.loads((folder / "build/compile_commands.json").read_text()):
        levels = ["-O0", *re.findall(r" (-O\w*)", entry["command"])]
        (users if entry["file"] == str(folder / "app.cpp") else spools).add(levels[-1])
    return users, spools


def test_spool_is_optimized_whatever_the_build_type_and_the_users_code_is_left_alone(tmp_path):
    write_app(tmp_path, f"add_subdirectory({PROJECT} spool)")
    for build_type, level in {"": "-O0", "Debug": "-O0", "MinSizeRel": "-Os", "RelWithDebInfo": "-O2"}.items():
        assert optimization(tmp_path, f"-DCMAKE_BUILD_TYPE={build_type}") == ({level}, {"-O3"})
    assert optimization(tmp_path, "-DCMAKE_BUILD_TYPE=Debug", "-DSPOOL_ALWAYS_OPTIMIZE=OFF") == ({"-O0"}, {"-O0"})


@pytest.mark.skipif("SPOOL_TEST_SLOW" not in os.environ, reason="it builds the library again; set SPOOL_TEST_SLOW")
def test_fetch_content(tmp_path):
    commit = run("git", "rev-parse", "HEAD", cwd=PROJECT).strip()
    fetch = f"FetchContent_Declare(spool GIT_REPOSITORY {PROJECT.as_uri()} GIT_TAG {commit})"
    write_app(tmp_path, f"include(FetchContent)\n{fetch}\nFetchContent_MakeAvailable(spool)")
    configure(tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert_learns("build/app", tmp_path)
