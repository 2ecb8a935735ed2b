"""Stops the examples in every way, and resumes them."""

import random
import signal
import subprocess
import time

import pytest
from programs import PROGRAMS, run

COMMANDS = {
    "train_resnet": ["--data", ".", "--epochs", "4", "--batch", "10"],
    "train_char_rnn": ["--text", "text", "--hidden", "32", "--batch", "4", "--steps", "16", "--epochs", "6"],
}


def start(program, *arguments, cwd):
    return subprocess.Popen([PROGRAMS / program, *COMMANDS[program], *arguments], cwd=cwd, stdout=subprocess.PIPE)


@pytest.mark.parametrize("program", COMMANDS)
def test_ctrl_c_saves_and_the_run_goes_on_bit_for_bit(data, program):
    assert run(program, *COMMANDS[program], "--output", "unbroken.onnx", cwd=data).returncode == 0
    with start(program, "--output", "broken.onnx", cwd=data) as process:
        while b"step" not in process.stdout.readline():
            assert process.poll() is None
        process.send_signal(signal.SIGINT)
        assert b"--resume" in process.stdout.read()
    assert process.returncode == 130
    assert run(program, *COMMANDS[program], "--output", "broken.onnx", "--resume", cwd=data).returncode == 0
    assert (data / "broken.onnx").read_bytes() == (data / "unbroken.onnx").read_bytes()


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
