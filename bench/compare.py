"""Times each workload in Spool, PyTorch and JAX, turn about, and prints a table with the ratios."""

import argparse
import json
import math
import statistics
import subprocess
import sys
from pathlib import Path

from chart import draw
from peer_torch import WORKLOADS

COLUMNS = ["Spool eager", "Spool compiled", "PyTorch eager", "JAX"]
HERE = Path(__file__).parent


def milliseconds(command: list[str | Path]) -> float:
    """Infinite for a peer that lacks the workload."""
    output = subprocess.check_output(command)
    return float(json.loads(output)["ms"]) if output else math.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spool_bench")
    parser.add_argument("jax_python")
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", choices=["f32", "bf16"], default="f32")
    parser.add_argument("--seconds", default="1", help="timed per row and turn")
    parser.add_argument("--turns", type=int, default=3, help="each side's best turn counts")
    parser.add_argument("--chart", type=Path, help="also draw the ratios in this SVG file")
    args = parser.parse_intermixed_args()
    flags = ["--device", args.device, "--dtype", args.dtype, "--seconds", args.seconds]

    print("| Workload |", " | ".join(COLUMNS), "| Eager against PyTorch | Compiled against the best peer |")
    print("|---|" + "---:|" * 6, flush=True)
    all_ratios = []
    for workload in args.workloads:
        sides: list[list[str | Path]] = [
            [args.spool_bench, workload, *flags, "--mode", "eager"],
            [args.spool_bench, workload, *flags, "--mode", "compile"],
            [sys.executable, HERE / "peer_torch.py", workload, *flags],
        ]
        if (args.device, args.dtype) == ("cpu", "f32"):
            sides.append([args.jax_python, HERE / "peer_jax.py", workload])
        turns = [[milliseconds(side) for side in sides] for _ in range(args.turns)]
        times = [*map(min, zip(*turns, strict=True)), math.inf][: len(COLUMNS)]
        all_ratios.append((times[2] / times[0], min(times[2:]) / times[1]))
        cells = [f"{time:.3g}" if math.isfinite(time) else "-" for time in times]
        print(f"| `{workload}` |", " | ".join(cells + [f"{ratio:.2f}" for ratio in all_ratios[-1]]), "|", flush=True)
    means = [f"{statistics.geometric_mean(ratios):.2f}" for ratios in zip(*all_ratios, strict=True)]
    print("| Geometric mean | | | | |", " | ".join(means), "|")
    if args.chart:
        args.chart.write_text(draw(dict(zip(args.workloads, all_ratios, strict=True))), encoding="utf-8")


if __name__ == "__main__":
    main()
