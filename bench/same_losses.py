"""Checks that from the same weights and batches Spool and PyTorch give the same losses for five steps."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from peer_torch import WORKLOADS, Workload, make_optimizer

TOLERANCE = 1e-4
STEPS = 5


def losses_in_pytorch(work: Workload, folder: Path, dtype: torch.dtype) -> list[float]:
    tensors = (torch.from_numpy(np.load(path)) for path in sorted(folder.glob("*.npy")))
    model = work.model().to(dtype)
    for parameter in model.parameters():
        parameter.detach().copy_(next(tensors))
    batches = list(zip(tensors, tensors, strict=True))
    optimizer = make_optimizer(work, model, "cpu")
    losses = []
    for step in range(STEPS):
        x, y = batches[step % len(batches)]
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x.to(dtype) if x.is_floating_point() else x).flatten(0, -2), y.flatten())
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def distance(losses: list[float], exact: list[float]) -> float:
    return max(abs(loss / expected - 1) for loss, expected in zip(losses, exact, strict=True))


def main(spool_bench: str, *names: str) -> int:
    """Rounding grows from step to step in a deep network, so PyTorch in f32 is also held against itself in f64."""
    print("| Workload | Spool eager | Spool compiled | PyTorch f32 |\n|---|---:|---:|---:|")
    agree = True
    for name in names or WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            commands = [[spool_bench, name, "--mode", mode, "--losses", folder] for mode in ("eager", "compile")]
            sides = [list(map(float, subprocess.check_output(command).split())) for command in commands]
            sides.append(losses_in_pytorch(WORKLOADS[name], Path(folder), torch.float32))
            exact = losses_in_pytorch(WORKLOADS[name], Path(folder), torch.float64)
        *ours, theirs = distances = [distance(side, exact) for side in sides]
        agree &= max(ours) <= max(TOLERANCE, 3 * theirs)
        print(f"| `{name}` |", " | ".join(f"{each:.0e}" for each in distances), "|", flush=True)
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
