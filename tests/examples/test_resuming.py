"""Stops the examples in every way, and resumes them."""

import random
import signal
import subprocess
import time
from pathlib import Path

import pytest
from programs import PROGRAMS, run

COMMANDS = {
    "train_resnet": ["--data", ".", "--epochs", "4", "--batch", "10"],
    "train_char_rnn": ["--text", "text", "--hidden", "32", "--batch", "4", "--steps", "16", "--epochs", "6"],
}


def interrupt(program, *arguments, cwd):
    """Presses Ctrl-C once training has begun, and returns the rest of the output."""
    command = [PROGRAMS / program, *COMMANDS[program], *arguments]
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE) as process:
        while b"step" not in process.stdout.readline():
            assert process.poll() is None
        process.send_signal(signal.SIGINT)
        output = process.stdout.read()
    assert process.returncode == 130
    return output


@pytest.mark.parametrize("program", COMMANDS)
def test_ctrl_c_saves_and_the_run_goes_on_bit_for_bit(data, program):
    assert run(program, *COMMANDS[program], "--output", "unbroken.onnx", cwd=data).returncode == 0
    assert b"--resume" in interrupt(program, "--output", "broken.onnx", cwd=data)
    assert run(program, *COMMANDS[program], "--output", "broken.onnx", "--resume", cwd=data).returncode == 0
    assert (data / "broken.onnx").read_bytes() == (data / "unbroken.onnx").read_bytes()
    assert (data / "broken-loss.svg").read_bytes() == (data / "unbroken-loss.svg").read_bytes()


def test_a_checkpoint_that_is_named_is_only_read(data):
    interrupt("train_char_rnn", "--output", "first.onnx", cwd=data)
    stored = (data / "first.ckpt").rename(data / "mid.ckpt").read_bytes()
    command = ["train_char_rnn", *COMMANDS["train_char_rnn"], "--resume", "mid.ckpt", "--output"]
    assert run(*command, "e.onnx", cwd=data).returncode == 0
    assert "would overwrite a checkpoint" in run(*command, "./mid.ckpt", cwd=data).stderr
    assert (data / "mid.ckpt").read_bytes() == stored
    assert (data / "e.ckpt").read_bytes() != stored


def test_a_new_run_keeps_the_checkpoints_of_earlier_ones(data):
    command = ["train_char_rnn", *COMMANDS["train_char_rnn"]]
    assert run(*command, cwd=data).returncode == 0
    finished, model = (data / "char_rnn.ckpt").read_bytes(), (data / "char_rnn.onnx").read_bytes()
    assert b"char_rnn.1.ckpt" in interrupt("train_char_rnn", "--seed", "1", cwd=data)
    interrupted = (data / "char_rnn.ckpt").read_bytes()
    assert run(*command, cwd=data).returncode == 0
    assert run(*command, "--resume", cwd=data).returncode == 0
    assert (data / "char_rnn.onnx").read_bytes() == model
    kept = {path.name: path.read_bytes() for path in data.glob("char_rnn.*.ckpt")}
    assert kept == {"char_rnn.1.ckpt": finished, "char_rnn.2.ckpt": interrupted}


def test_a_resumed_run_says_which_flags_changed(data):
    def changes(*flags):
        result = run("train_char_rnn", "--text", "text", "--hidden", 8, *flags, cwd=data)
        assert result.returncode == 0, result.stderr
        return [line for line in result.stdout.splitlines() if line.startswith("resuming")]

    assert changes("--epochs", 1) == changes("--epochs", 1, "--lr", "4e-3", "--resume") == []
    assert changes("--epochs", 2, "--lr", 0.001, "--eager", "--resume") == [
        "resuming with --eager on in place of off",
        "resuming with --epochs 2 in place of 1",
        "resuming with --lr 0.001 in place of 0.004",
    ]


def test_a_checkpoint_of_version_1_resumes(data):
    flags = ["--text", "text", "--cell", "rnn", "--layers", 1, "--hidden", 1, "--epochs", 2]
    result = run("train_char_rnn", *flags, "--resume", Path(__file__).with_name("version1.ckpt"), cwd=data)
    assert result.returncode == 0, result.stderr
    assert "does not record its flags" in result.stdout
    assert "epoch 1/2" not in result.stdout
    assert "epoch 2/2" in result.stdout


def test_a_kill_never_leaves_an_unreadable_checkpoint(data):
    # An epoch is one step, so most of the time goes to saving.
    flags = ["--text", "short", "--hidden", "128", "--steps", "4", "--epochs", "150"]
    (data / "short").write_text("0123456789" * 15)

    def command(*more):
        return [PROGRAMS / "train_char_rnn", *flags, *more]

    subprocess.run(command("--output", "unbroken.onnx"), cwd=data, check=True, capture_output=True)
    moments = random.Random(0)
    for attempt in range(15):
        with subprocess.Popen(command(*["--resume"][:attempt]), cwd=data, stdout=subprocess.PIPE) as process:
            for _ in range(3):
                process.stdout.readline()
            time.sleep(moments.random() / 50)
            process.kill()
        assert process.returncode in (0, -signal.SIGKILL)
    subprocess.run(command("--resume", "char_rnn.ckpt"), cwd=data, check=True, capture_output=True)
    assert (data / "char_rnn.onnx").read_bytes() == (data / "unbroken.onnx").read_bytes()
