"""Times inference on ONNX files in Spool and in ONNX Runtime, turn about, and compares their first outputs."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import load_tensor, numpy_helper

TURNS = 3


def make_input(name: str, kind: str, declared: list[int | str | None], batch: int, length: int) -> Any:
    shape = [size if isinstance(size, int) else length if axis else batch for axis, size in enumerate(declared)]
    random = np.random.default_rng(0)
    if "float" in kind:
        return random.normal(size=shape).astype(np.float32)
    return random.integers(1000, size=shape) if name == "input_ids" else np.ones(shape, np.int64)


def compare(tool: str, model: Path, batch: int, length: int, folder: Path) -> str:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    # Its threads would otherwise go on spinning into Spool's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options)
    inputs = {each.name: make_input(each.name, each.type, each.shape, batch, length) for each in session.get_inputs()}
    files = [folder / f"{index}.npy" for index in range(len(inputs))]
    for file, array in zip(files, inputs.values(), strict=True):
        np.save(file, array)

    subprocess.run([tool, "run", model, *files, "--out", folder], check=True)
    output = numpy_helper.to_array(load_tensor(folder / "output_0.pb"))
    difference = abs(output - session.run(None, inputs)[0]).max()

    def ours() -> float:
        return float(json.loads(subprocess.check_output([tool, "bench", model, *files, "--seconds", "1"]))["ms"])

    def theirs() -> float:
        return 1e3 * statistics.median(
            timeit.repeat(lambda: session.run(None, inputs), number=1, repeat=3 + 30 // batch)
        )

    spool, peer = map(min, zip(*[(ours(), theirs()) for _ in range(TURNS)], strict=True))
    return f"| {model.stem} | {batch} | {spool:.3g} | {peer:.3g} | {peer / spool:.2f} | {difference:.0e} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spool_onnx")
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--batch", nargs="+", type=int, default=[1, 32], help="for the first axis, if it is open")
    parser.add_argument("--length", type=int, default=128, help="for the other open axes")
    args = parser.parse_args()
    print("| Model | Batch | Spool | ONNX Runtime | Ratio | Largest difference |\n|---|" + "---:|" * 5)
    with tempfile.TemporaryDirectory() as folder:
        for model in args.models:
            for batch in args.batch:
                print(compare(args.spool_onnx, model, batch, args.length, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
