"""Counts the launches and the bytes of one step of each workload and model on a simulated GPU, as lines of JSON."""

import argparse
import itertools
import subprocess
import sys
from pathlib import Path

from model_sizes import CHOICES, draw_sizes, size_flags

WORKLOADS = ["tiny", "mlp", "cnn", "resnet18", "resnet50", "rnn", "char_lstm", "word_lstm", "cell_loop"]


def main() -> None:
    names = [*WORKLOADS, *CHOICES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of spool-simulate and spool-bench")
    parser.add_argument("workloads", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--dtype", nargs="+", choices=["f32", "bf16"], default=["f32", "bf16"])
    parser.add_argument("--mode", nargs="+", choices=["eager", "compile"], default=["eager", "compile"])
    parser.add_argument("--chip", default="h100")
    parser.add_argument("--seed", type=int, default=0, help="draws the models' sizes")
    parser.add_argument("--explain", action="store_true", help="print the plans on standard error")
    args = parser.parse_intermixed_args()
    if unknown := set(args.workloads) - set(names):
        parser.error(f"there is no workload {', '.join(sorted(unknown))}")

    simulate = [args.programs / "spool-simulate", "--count", "--chip", args.chip]
    # A process for each row, so that no row inherits the peak or the cached memory of another.
    for name, dtype, mode in itertools.product(args.workloads, args.dtype, args.mode):
        flags = ["--counts", "--device", "cuda", "--dtype", dtype, "--mode", mode, *["--explain"] * args.explain]
        flags += size_flags(draw_sizes(name, args.seed)) if name in CHOICES else []
        command = [*simulate, args.programs / "spool-bench", name, *flags]
        result = subprocess.run(command, stderr=None if args.explain else subprocess.PIPE, text=True, check=False)
        if result.returncode != 0:
            sys.exit(result.stderr or result.returncode)


if __name__ == "__main__":
    main()
