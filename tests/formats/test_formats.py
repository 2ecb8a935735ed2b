"""Checks the readers and writers against NumPy and safetensors, on files that those make."""

import gzip
import io
import json
import struct

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

RANDOM = np.random.default_rng(0)


def npy(array, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, **options)
    return file.getvalue()


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "<i2", ">i4", "<i8", "<u2", ">u4", "<f2", ">f4", "<f8"])
def test_npy_in_any_order(probe, dtype):
    array = RANDOM.integers(-100, 100, (2, 3, 4)).astype(dtype)
    for each in (array, np.asfortranarray(array), array[0, 0], array[0, 0, 0, ...], array[:0]):
        read = probe("npy", npy(each, version=(2, 0) if each.ndim == 1 else None))
        assert read.shape == each.shape and (read == each).all()


@pytest.mark.parametrize("dtype", ["<u8", ">u8"])
def test_npy_of_uint64(probe, dtype):
    assert probe("npy", npy(np.array([0, 2**63 - 1], dtype))).tolist() == [0, 2**63 - 1]
    assert probe("npy", npy(np.zeros((0, 2), dtype))).shape == (0, 2)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (npy(np.zeros(3, complex)), "c16"),
        (npy(np.zeros(3, "i4,f4")), "no dtype"),
        (npy(np.array([1, 2**63], ">u8")), "9223372036854775808"),
        (npy(np.zeros(3))[:-1], "cut short"),
        (npy(np.zeros(3)).replace(b"(3,), }" + b" " * 14, b"(900000000000000,), }"), "cut short"),
        (npy(np.zeros((1,) * 9)), "up to 8"),
        (b"PK\3\4 and so on", ".npz"),
    ],
)
def test_bad_npy(probe, contents, cause):
    probe("npy", contents, refused=cause)


def test_idx_of_any_type(probe):
    values = np.arange(-3, 3, dtype=">f4").reshape(2, 3)
    assert (probe("idx", gzip.compress(struct.pack(">3I", 0xD02, 2, 3) + values.tobytes())) == values).all()


def test_cifar(probe):
    records = RANDOM.integers(0, 10, (3, 3074), np.uint8)
    for classes, used, column in (("10", records[:, 1:], 1), ("20", records, 0), ("100", records, 1)):
        read = probe("cifar", used.tobytes(), classes, load=load_file)
        assert (read["images"][3:].reshape(3, -1) == records[:, 2:]).all()
        assert (read["labels"][3:] == records[:, column]).all()
    probe("cifar", records.tobytes(), "10", refused="records of 3073")


def test_safetensors_both_ways(probe, tmp_path):
    tensors = {
        f'a "{dtype}" é': RANDOM.integers(0, 9, (3, 1)).astype(dtype)
        for dtype in ("?", "u1", "i2", "f2", "f4", "f8", "i8")
    }
    tensors |= {"scalar": np.array(2.0), "empty": np.zeros((0, 4))}
    save_file(tensors, tmp_path / "theirs")
    read = probe("safetensors", (tmp_path / "theirs").read_bytes(), load=load_file)
    assert read.keys() == tensors.keys()
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(read[name], tensor, strict=True)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"shape": [2**40], "data_offsets": [0, 2**42]}, "cut short"),
        ({"shape": [2**62, 4]}, "overflows"),
        ({"shape": [-1]}, "whole number"),
        ({"shape": [2]}, "offsets"),
        ({"shape": [[[[1]]]]}, "nests"),
        ({"dtype": "F8_E4M3"}, "F8_E4M3"),
        ({"data_offsets": None}, "damaged"),
    ],
)
def test_bad_safetensors(probe, entry, cause):
    header = json.dumps({"x": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]} | entry}).encode()
    probe("safetensors", struct.pack("<Q", len(header)) + header + bytes(4), refused=cause)
