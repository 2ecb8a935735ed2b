"""Starting programs on the simulated GPU."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

BUILD = Path(os.environ["SPOOL_TEST_BUILD"])
IS_SLOW = "SPOOL_TEST_SLOW" in os.environ
needs_mpi = pytest.mark.skipif(not (BUILD / "lib/libspool_nccl.so").exists(), reason="built without MPI or NCCL")


def simulate(words, environment=None, cwd=None):
    return subprocess.Popen(
        [BUILD / "bin/spool-simulate", *map(str, words)],
        env=os.environ | (environment or {}),
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )


def run(words, environments=({},), cwd=None):
    """Runs a command once for each environment, side by side, and returns all that it printed."""
    processes = [simulate(words, each, cwd) for each in environments]
    with ThreadPoolExecutor(len(processes)) as pool:
        output = "".join(pool.map(lambda process: process.communicate()[0], processes))
    assert all(process.returncode == 0 for process in processes), output
    return output
