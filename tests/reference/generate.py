"""Stores PyTorch's results for the op table and the optimizers, so that the tests need no PyTorch.

Run it with `./dev reference` after adding or changing a row.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from model_runs import MODEL_RUNS
from optimizers import OPTIMIZER_RUNS
from rows import ROWS
from safetensors.torch import load_file, save_file

RUNS = OPTIMIZER_RUNS | MODEL_RUNS


def numbered(tensors, stem):
    return [tensors[f"{stem}{index}"] for index in range(sum(name.startswith(stem) for name in tensors))]


def evaluate(row, given):
    """The outputs, then the gradients for the module's parameters and the floating-point inputs."""
    inputs = [each.requires_grad_(each.is_floating_point()) for each in numbered(given, "#input")]
    tracked = [each for each in inputs if each.requires_grad]
    if isinstance(row, tuple):
        module, call = row
        module.double().load_state_dict({name: each for name, each in given.items() if not name.startswith("#")})
        outputs, tracked = call(module, *inputs), [*module.parameters(), *tracked]
    else:
        outputs = row(*inputs)
    outputs = [outputs] if torch.is_tensor(outputs) else list(outputs)
    seeds = numbered(given, "#seed")
    if not seeds:
        return outputs
    return [*outputs, *torch.autograd.grad(outputs, tracked, seeds, materialize_grads=True)]


def evaluate_special(row, given):
    """All results end to end. Reals are computed in f64, where none of the values is subnormal, and then rounded."""
    wide = {name: each.double() if each.is_floating_point() else each for name, each in given.items()}
    values = torch.cat([value.detach().flatten() for value in evaluate(row, wide)])
    return values.float() if values.is_floating_point() else values


def main(tests):
    results, special = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        command = [tests, "--gtest_brief=1", "--gtest_filter=*PyTorchs*:-*cuda*"]
        subprocess.run(command, env={**os.environ, "SPOOL_TEST_REFERENCE_INPUTS": folder}, check=True)
        for path in sorted(Path(folder).iterdir()):
            given = load_file(path)
            name, _, case = path.name.partition("@")
            if case:
                special[path.name] = evaluate_special(ROWS[name], given)
                continue
            values = RUNS[path.name](given) if path.name in RUNS else evaluate(ROWS[path.name], given)
            for index, value in enumerate(values):
                results[f"{path.name}/{index}"] = value.detach().float().contiguous().clone()
    for stem, tensors in (("pytorch", results), ("special_values", special)):
        save_file(tensors, Path(__file__).with_name(f"{stem}.safetensors"), {"torch": torch.__version__})


if __name__ == "__main__":
    main(sys.argv[1])
