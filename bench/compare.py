"""Times each workload in Spool and its peers, turn about, and prints a table with the ratios."""

import argparse
import json
import math
import statistics
import subprocess
import sys
from pathlib import Path

from chart import draw
from peer_torch import WORKLOADS

HERE = Path(__file__).parent
Command = list[str | Path]


def measure(command: Command) -> dict[str, float]:
    """The time is infinite for a peer that lacks the workload."""
    output = subprocess.check_output(command) if command else b""
    return dict(json.loads(output)) if output else {"ms": math.inf}


def sides(args: argparse.Namespace, workload: str) -> dict[str, Command]:
    flags = [workload, "--device", args.device, "--dtype", args.dtype, "--seconds", args.seconds, "--mode"]
    torch: Command = [sys.executable, HERE / "peer_torch.py", *flags]
    commands: dict[str, Command] = {
        "Spool eager": [args.spool_bench, *flags, "eager"],
        "Spool compiled": [args.spool_bench, *flags, "compile"],
        "PyTorch eager": [*torch, "eager"],
    }
    if args.device == "cuda":
        commands["PyTorch graph"] = [*torch, "graph"]
        # torch.compile leaves cuDNN's recurrent layers as they are.
        commands["PyTorch compiled"] = [] if workload.endswith(("rnn", "lstm")) else [*torch, "compile"]
    elif args.dtype == "f32" and args.jax_python:
        commands["JAX"] = [args.jax_python, HERE / "peer_jax.py", workload]
    return commands


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spool_bench")
    parser.add_argument("--jax-python", help="the interpreter that has JAX, for f32 on the CPU")
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", choices=["f32", "bf16"], default="f32")
    parser.add_argument("--seconds", default="1", help="timed per row and turn")
    parser.add_argument("--turns", type=int, default=3, help="each side's best turn counts")
    parser.add_argument("--chart", type=Path, help="also draw the ratios in this SVG file")
    args = parser.parse_intermixed_args()

    columns = list(sides(args, ""))
    ratio_names = ["Eager against PyTorch eager", "Compiled against the best peer"]
    ratio_names += ["Compiled against PyTorch eager"] * (args.device == "cuda")
    print("| Workload |", " | ".join(columns + ratio_names), "|")
    print("|---|" + "---:|" * len(columns + ratio_names), flush=True)
    all_ratios, notes = [], []
    for workload in args.workloads:
        turns = [[measure(side) for side in sides(args, workload).values()] for _ in range(args.turns)]
        times = [min(turn[side]["ms"] for turn in turns) for side in range(len(columns))]
        all_ratios.append([times[2] / times[0], min(times[2:]) / times[1], times[2] / times[1]][: len(ratio_names)])
        cells = [f"{time:.3g}" if math.isfinite(time) else "-" for time in times]
        print(f"| `{workload}` |", " | ".join(cells + [f"{ratio:.2f}" for ratio in all_ratios[-1]]), "|", flush=True)
        if args.device == "cuda" and workload == "resnet50":
            peaks = (f"{name} {row['peak_mb']}" for name, row in zip(columns, turns[0], strict=True))
            notes.append(f"\nPeak MB in tensors on resnet50: {', '.join(peaks)}")
    means = [f"{statistics.geometric_mean(ratios):.2f}" for ratios in zip(*all_ratios, strict=True)]
    print("| Geometric mean |" + " |" * len(columns), " | ".join(means), "|", *notes)
    if args.chart:
        args.chart.write_text(
            draw({name: (each[0], each[1]) for name, each in zip(args.workloads, all_ratios, strict=True)}),
            encoding="utf-8",
        )


if __name__ == "__main__":
    main()
