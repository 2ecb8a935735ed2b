"""Prints how long a user's training loop takes to compile and link, and the size of the stripped library."""

import functools
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

PROJECT = Path(__file__).parents[1]


def main(program: str) -> None:
    libraries = Path(program).parents[1] / "lib"
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "out"
        for level in ("-O0", "-O2"):
            command = ["c++", "-std=c++20", level, f"-I{PROJECT}/include", f"{PROJECT}/examples/first_program.cpp"]
            command += [f"-L{libraries}", "-lspool", "-Wl,--allow-shlib-undefined", f"-o{out}"]
            seconds = min(timeit.repeat(functools.partial(subprocess.check_call, command), number=1, repeat=3))
            print(f"first_program.cpp with {level}: {seconds:.1f} s")
        subprocess.check_call(["strip", libraries / "libspool.so", "-o", out])
        print(f"libspool.so, stripped: {out.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main(sys.argv[1])
