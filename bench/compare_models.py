"""Times twelve ordinary kinds of model in Spool and in PyTorch, turn about, and prints a table with the ratios."""

import argparse
import json
import statistics
import subprocess
import time

from model_sizes import draw_sizes, size_flags
from peer_models import MODELS, make_steps
from peer_torch import median_ms, use_fast_settings


def spool_ms(args: argparse.Namespace, name: str, sizes: dict[str, int]) -> list[float]:
    """Eager, then compiled."""
    flags = size_flags(sizes)
    flags += ["--dtype", args.dtype, "--seconds", str(args.seconds), "--mode", "eager", "compile"]
    flags += ["--explain"] * args.explain
    time.sleep(0.25)  # PyTorch's threads spin for a while after their work.
    output = subprocess.check_output([args.spool_bench, name, *flags], text=True)
    return [json.loads(line)["ms"] for line in output.splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spool_bench")
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="each gives every model other sizes")
    parser.add_argument("--dtype", choices=["f32", "bf16"], default="f32")
    parser.add_argument("--seconds", type=float, default=0.5, help="timed per side and turn")
    parser.add_argument("--turns", type=int, default=2, help="each side's best turn counts")
    parser.add_argument("--explain", action="store_true", help="print Spool's profiles on standard error")
    args = parser.parse_intermixed_args()
    if unknown := set(args.models) - set(MODELS):
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    use_fast_settings()

    print("| Model | Sizes | Spool eager | Spool compiled | PyTorch | Eager ratio | Compiled ratio |")
    print("|---|---|" + "---:|" * 5, flush=True)
    ratios = []
    for name in args.models:
        for seed in args.seeds:
            sizes = draw_sizes(name, seed)
            steps = make_steps(name, sizes, args.dtype)
            turns = [
                [*spool_ms(args, name, sizes), min(median_ms(step, "cpu", args.seconds) for step in steps)]
                for _ in range(args.turns)
            ]
            eager, compiled, peer = map(min, zip(*turns, strict=True))
            ratios.append((peer / eager, peer / compiled))
            listed = ", ".join(f"{size} {value}" for size, value in sizes.items())
            cells = [f"{each:.3g}" for each in (eager, compiled, peer)] + [f"{each:.2f}" for each in ratios[-1]]
            print(f"| `{name}` | {listed} |", " | ".join(cells), "|", flush=True)
    means = [f"{statistics.geometric_mean(column):.2f}" for column in zip(*ratios, strict=True)]
    print("| Geometric mean | | | | |", " | ".join(means), "|")


if __name__ == "__main__":
    main()
