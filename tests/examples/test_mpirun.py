"""Runs tests/distributed/ranks.cpp and the examples under mpirun."""

import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from programs import PROGRAMS, run

pytestmark = pytest.mark.skipif(not (PROGRAMS.parent / "lib/libspool_mpi.so").exists(), reason="built without MPI")
TEXT = ["--text", "text", "--hidden", "16", "--batch", "5", "--steps", "64"]


def command(ranks, program, *arguments):
    return ["mpirun", "-n", str(ranks), PROGRAMS / program, *map(str, arguments)]


def mpirun(*words, cwd):
    return subprocess.run(command(*words), cwd=cwd, capture_output=True, text=True, errors="replace", timeout=120)


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_ranks_agree_with_one_process(tmp_path, ranks):
    result = mpirun(ranks, "spool-rank-tests", cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("kill", "signal 9"),
        ("uncaught", "a bad sample"),
        ("status", "status 3"),
        ("quietly", "at exit"),
        ("in_backward", "out of step"),
    ],
)
def test_a_failing_rank_ends_the_job(tmp_path, how, message):
    result = mpirun(2, "spool-rank-tests", how, cwd=tmp_path)
    assert message in result.stdout + result.stderr
    assert result.returncode != 0 or how == "quietly"


@pytest.mark.parametrize(
    "variables",
    [
        {"PMI_SIZE": "2"},
        {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0"},
        {"SLURM_NTASKS": "2", "SLURM_PROCID": "1"},
        {"WORLD_SIZE": "2", "RANK": "0"},
    ],
)
def test_a_launcher_that_mpi_does_not_see_is_an_error(data, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    result = run("train_char_rnn", *TEXT, cwd=data)
    assert result.returncode == 1
    assert f"{next(iter(variables))} says that 2 processes were started" in result.stderr


def test_a_batch_script_may_run_one_process(data, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "2")
    monkeypatch.setenv("SLURM_PROCID", "0")
    assert run("train_char_rnn", *TEXT, "--epochs", 1, cwd=data).returncode == 0


def test_the_job_may_be_joined_on_another_thread(tmp_path):
    assert mpirun(2, "spool-rank-tests", "joined_on_a_thread", cwd=tmp_path).returncode == 0


def test_resnet_speaks_once_and_shares_the_cores(data):
    result = mpirun(2, "train_resnet", "--data", ".", "--epochs", 1, "--batch", 33, "--device", "cpu", cwd=data)
    assert result.returncode == 0, result.stderr
    (threads,) = re.findall(r"2 ranks, each cpu: (\d+) threads", result.stdout)
    assert "OMP_NUM_THREADS" in os.environ or int(threads) <= max(len(os.sched_getaffinity(0)) // 2, 1)
    assert result.stdout.count("wrote resnet.onnx") == result.stdout.count("test accuracy") == 1


def test_a_killed_job_resumes_on_another_number_of_ranks(data):
    flags = [*TEXT, "--epochs", "6"]
    with subprocess.Popen(command(3, "train_char_rnn", *flags), cwd=data, stdout=subprocess.PIPE) as job:
        while b"epoch 2" not in job.stdout.readline():
            assert job.poll() is None
        ranks = [
            each for task in Path(f"/proc/{job.pid}/task").iterdir() for each in (task / "children").read_text().split()
        ]
        os.kill(int(ranks[-1]), signal.SIGKILL)
        job.communicate(timeout=60)
    assert job.returncode != 0
    assert mpirun(2, "train_char_rnn", *flags, "--resume", cwd=data).returncode == 0
    assert run("train_char_rnn", *flags, "--output", "alone.onnx", cwd=data).returncode == 0
    tokens = {"tokens": np.int64(list(b"the lazy"))[:, None]}
    resumed, alone = (
        onnxruntime.InferenceSession(data / name).run(None, tokens)[0] for name in ("char_rnn.onnx", "alone.onnx")
    )
    np.testing.assert_allclose(resumed, alone, atol=1e-3)
