"""Fuzzes readers from good files of their formats: run.py FUZZER SECONDS [READER...]."""

import gzip
import io
import os
import struct
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy
from PIL import Image

TESTS = Path(__file__).parents[1]


def image(mode, kind):
    file = io.BytesIO()
    Image.new(mode, (5, 3)).save(file, kind)
    return file.getvalue()


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def without_checksums(path):
    """Then a changed byte of the pickle reaches its parser."""
    contents = path.read_bytes()
    for entry in zipfile.ZipFile(path).infolist():
        contents = contents.replace(struct.pack("<I", entry.CRC), bytes(4))
    return contents


def good_files():
    models = (Path(onnx.__file__).parent / "backend/test/data").glob("*/*/model.onnx")
    torch_files = sorted(TESTS.glob("io/torch/*.pt"))
    idx = struct.pack(">4B2I", 0, 0, 8, 2, 2, 3) + bytes(6)
    return {
        "onnx": [path.read_bytes() for path in models if path.stat().st_size < 4096],
        "safetensors": [safetensors.numpy.save({"a": np.ones((2, 3), np.float32), "b": np.arange(2)}, {"k": "v"})],
        "torch_zip": [without_checksums(path) for path in torch_files if zipfile.is_zipfile(path)],
        "torch_legacy": [path.read_bytes() for path in torch_files if not zipfile.is_zipfile(path)],
        "shard_index": [b'{"metadata": {"total_size": 4}, "weight_map": {"a.weight": "one/../first.safetensors"}}'],
        "checkpoint": [(TESTS / "io/version1.ckpt").read_bytes()],
        "npy": [npy(np.ones((2, 3), dtype, order)) for dtype in ("<f4", ">i8", "?", "<u2") for order in "CF"],
        "idx": [idx, gzip.compress(idx)],
        "cifar": [bytes(3073)],
        "csv": [b'\xef\xbb\xbfa,"b",c\r\n1.5,"-2e3","x,""y"""\r\n'],
        "table": [
            b'id,day,city,price,\n1,2024-01-31T14:30:15.25+01:00,"Z\xc3\xbcrich, CH",1.2e3,\n2,31 Jan 2024,NA,,\n',
            b"sep=;\nA title;;\n\na;b;c\n1,5;31/01/2024 2:30 PM;true\n2,5;01/02/2024;false\nTotal;;4\n",
        ],
        "plain_image": [
            *(image(mode, kind) for mode in ("1", "L", "RGB") for kind in ("BMP", "PPM")),
            b"P2 # text\n2 1 999\n0 999\n",
            b"BM"
            + struct.pack("<4I2i2H6I", 0, 0, 62, 40, 4, 2, 1, 8, 1, 0, 0, 0, 2, 0)
            + bytes(8)
            + b"\4\1\0\0\0\3abc\0\0\1",
        ],
    }


def main(fuzzer, seconds, *readers):
    seeds = good_files()

    def fuzz(reader):
        corpus = Path(fuzzer).parents[1] / "corpus" / reader
        corpus.mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(seeds[reader]):
            (corpus / f"seed{index}").write_bytes(seed)
        limits = [f"-max_total_time={seconds}", "-max_len=8192", "-timeout=10", "-malloc_limit_mb=256"]
        environment = os.environ | {"SPOOL_FUZZ_READER": reader, "OMP_NUM_THREADS": "1"}
        command = [fuzzer, corpus, *limits, f"-artifact_prefix={corpus}-"]
        result = subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True, errors="replace")
        print(f"{reader}:", *result.stderr.splitlines()[-60 if result.returncode else -1 :], sep="\n", flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(len(seeds)) as pool:
        return 0 if all(list(pool.map(fuzz, readers or seeds))) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
