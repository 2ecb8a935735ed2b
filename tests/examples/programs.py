"""Starting the example programs, and making files for them."""

import os
import struct
import subprocess
from pathlib import Path

import numpy as np

PROGRAMS = Path(os.environ["SPOOL_TEST_BUILD"]) / "bin"
IMAGES, LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"


def run(program, *arguments, cwd):
    return subprocess.run(
        [PROGRAMS / program, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, errors="replace"
    )


def idx(array):
    return struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def striped_images(count):
    """The class is the brightness of every other row."""
    labels = np.arange(count) % 3
    images = np.random.default_rng(count).integers(0, 50, (count, 28, 28))
    images[:, ::2] += 100 * labels[:, None, None]
    return images, labels
