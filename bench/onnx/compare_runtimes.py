"""Times inference in Spool and in ONNX Runtime, turn about, with a new shape at each call."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from model_calls import CALLS

# Both sides pack their weights and grow their memory in the first calls.
WARM_UP = 2


@dataclass
class Side:
    command: list[Any]
    times: Any = np.inf  # Of each call, in its best turn.
    peak_mb: float = 0
    output: Any = None

    def take_turn(self, model: Path, folder: Path) -> None:
        """Each turn is a new process, so no shape has been seen before."""
        report = json.loads(subprocess.check_output([*self.command, model, folder]))
        self.times = np.minimum(self.times, report["ms"][WARM_UP:])
        self.peak_mb = max(self.peak_mb, report["peak_mb"])
        self.output = np.fromfile(folder / "last.f32", np.float32)


def compare(program: str, model: Path, seed: int, turns: int) -> tuple[float, float]:
    """Prints the model's row, and returns its ratios."""
    sides = [
        Side([program, "--eager"]),
        Side([program]),
        Side([sys.executable, Path(__file__).parent / "run_calls.py"]),
    ]
    with tempfile.TemporaryDirectory() as folder:
        for call, inputs in enumerate(CALLS[model.stem](np.random.default_rng(seed))):
            for index, array in enumerate(inputs):
                np.save(f"{folder}/{call}_{index}.npy", array)
        for side in sides * turns:
            side.take_turn(model, Path(folder))
    eager, compiled, peer = sides
    ratios = peer.times.sum() / eager.times.sum(), peer.times.sum() / compiled.times.sum()
    difference = max(abs(side.output - peer.output).max() for side in sides) / abs(peer.output).max()
    cells = [f"`{model.stem}`", *(f"{side.times.mean():.3g}" for side in sides), *(f"{each:.2f}" for each in ratios)]
    print(
        "|",
        " | ".join([*cells, f"{compiled.peak_mb:.0f}", f"{peer.peak_mb:.0f}", f"{difference:.0e}"]),
        "|",
        flush=True,
    )
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", help=f"by default all: {', '.join(CALLS)}")
    parser.add_argument("--seed", type=int, default=0, help="draws the shapes")
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_intermixed_args()
    print(
        "| Model | Spool eager | Spool compiled | ONNX Runtime | Eager ratio | Compiled ratio | Spool's MB |"
        " ONNX Runtime's MB | Difference |\n|---|" + "---:|" * 8
    )
    rows = [compare(args.program, args.folder / f"{name}.onnx", args.seed, args.turns) for name in args.models or CALLS]
    eager, compiled = map(statistics.geometric_mean, zip(*rows, strict=True))
    print(f"| Geometric mean | | | | {eager:.2f} | {compiled:.2f} | | | |")


if __name__ == "__main__":
    main()
