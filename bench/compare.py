"""Times each workload in Spool and in PyTorch, turn about, and prints a table with the ratios."""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from peer_torch import WORKLOADS


def milliseconds(command: list[str]) -> float:
    return float(json.loads(subprocess.check_output(command))["ms"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spool_bench")
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seconds", default="1.5", help="timed per row and turn")
    parser.add_argument("--turns", type=int, default=3, help="each side's best turn counts")
    args = parser.parse_intermixed_args()
    sides = [[args.spool_bench], [sys.executable, str(Path(__file__).with_name("peer_torch.py"))]]

    print("| Workload | Spool, ms | PyTorch, ms | Speed-up |\n|---|---:|---:|---:|", flush=True)
    ratios = []
    for workload in args.workloads:
        flags = [workload, "--device", args.device, "--seconds", args.seconds]
        turns = [[milliseconds(side + flags) for side in sides] for _ in range(args.turns)]
        ours, theirs = map(min, zip(*turns, strict=True))
        ratios.append(theirs / ours)
        print(f"| `{workload}` | {ours:.3g} | {theirs:.3g} | {ratios[-1]:.2f} |", flush=True)
    print(f"| Geometric mean | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
