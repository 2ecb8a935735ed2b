"""Runs clang-tidy on every C++ file of a build, on all cores."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def main(build: Path) -> int:
    commands = json.loads((build / "compile_commands.json").read_text())
    files = sorted({each["file"] for each in commands if not Path(each["file"]).is_relative_to(build)})
    # clang must read the standard library of the compiler that the build uses.
    runtime = subprocess.check_output(["c++", "-print-libgcc-file-name"], text=True)
    flags = [f"--gcc-install-dir={Path(runtime).parent}", "--sysroot=/", "-Wno-unknown-warning-option"]

    def check(file: str) -> bool:
        command = ["clang-tidy", "--quiet", "-p", str(build), *(f"--extra-arg={flag}" for flag in flags), file]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout + result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(check, files))
    print(f"clang-tidy: {sum(passed)} of {len(files)} files are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
