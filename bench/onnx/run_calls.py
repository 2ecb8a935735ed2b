"""Does in ONNX Runtime what run_calls.cpp does in Spool."""

import json
import os
import re
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main() -> None:
    model, folder = map(Path, sys.argv[1:])
    before = megabytes("VmRSS")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options)
    names = [each.name for each in session.get_inputs()]
    times = []
    for call in range(len(list(folder.glob("*_0.npy")))):
        inputs = {name: np.load(folder / f"{call}_{index}.npy") for index, name in enumerate(names)}
        start = time.perf_counter()
        outputs = session.run(None, inputs)
        times.append(1e3 * (time.perf_counter() - start))
    print(json.dumps({"ms": times, "peak_mb": megabytes("VmHWM") - before}))
    outputs[0].astype(np.float32).tofile(folder / "last.f32")


if __name__ == "__main__":
    main()
