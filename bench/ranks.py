"""Times a workload on one rank and on two, with one thread each, and prints the share of the ideal throughput."""

import json
import os
import subprocess
import sys

TURNS = 3


def main(spool_bench: str, workload: str = "resnet18") -> None:
    def milliseconds(ranks: int, mode: str) -> float:
        command = ["mpirun", "-n", str(ranks), spool_bench, workload, "--mode", mode]
        return float(json.loads(subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}))["ms"])

    for mode in ("eager", "compile"):
        turns = [(milliseconds(1, mode), milliseconds(2, mode)) for _ in range(TURNS)]
        one, two = map(min, zip(*turns, strict=True))
        print(f"{mode}: {one:.0f} ms a step on one rank, {two:.0f} ms on two: {one / two:.0%} of twice the throughput")


if __name__ == "__main__":
    main(*sys.argv[1:])
