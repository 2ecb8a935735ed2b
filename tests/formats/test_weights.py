"""Files of weights that are old, repacked, damaged or past a limit. tests/io has the ones that PyTorch wrote."""

import io
import json
import os
import pickle
import shutil
import struct
import subprocess
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

PROBE = Path(os.environ["SPOOL_TEST_BUILD"]) / "bin" / "spool-test-probe"
TORCH = Path(__file__).parents[1] / "io/torch"
VALUES = np.arange(1, 7, dtype=np.float32)


def load(path):
    """The tensors, or the message that refuses the file."""
    output = path.with_name("out")
    result = subprocess.run([PROBE, "safetensors", path, output], capture_output=True, text=True, errors="replace")
    assert result.returncode in (0, 1)
    return result.stderr if result.returncode else {name: each.tolist() for name, each in load_file(output).items()}


@pytest.fixture
def read(tmp_path):
    def call(contents):
        (tmp_path / "weights").write_bytes(contents)
        return load(tmp_path / "weights")

    return call


# Pieces of a pickle, as Python 2 wrote them.


def text(string):
    return b"T" + struct.pack("<I", len(string)) + string.encode()


def integers(*numbers):
    return b"".join(b"\x8a\x08" + struct.pack("<q", each) for each in numbers)


def tensor(offset=0, sizes=(2, 3), strides=(3, 1), elements=6):
    storage = b"(" + text("storage") + b"ctorch.cuda\nFloatStorage\n" + text("0") + text("cuda:0") + integers(elements)
    view = integers(offset) + b"(" + integers(*sizes) + b"t(" + integers(*strides) + b"t"
    return b"ctorch._utils\n_rebuild_tensor\n(" + storage + b"NtQ" + view + b"tR"


def legacy(body):
    start = b"".join(pickle.dumps(each, 2) for each in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}))
    return start + b"\x80\x02" + body + b"." + pickle.dumps(["0"], 2) + struct.pack("<q", 6) + VALUES.tobytes()


def zipped(body, compression=zipfile.ZIP_STORED, **changed):
    entries = {"data.pkl": b"\x80\x02" + body + b".", "data/0": VALUES.tobytes(), "byteorder": b"little"} | changed
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, contents in entries.items():
            archive.writestr(f"any folder/{name}", contents)
    return file.getvalue()


@pytest.mark.parametrize("pack", [legacy, zipped, lambda body: zipped(body, zipfile.ZIP_DEFLATED)])
def test_an_ordered_dict_from_python_2_and_a_gpu(read, pack):
    body = b"ccollections\nOrderedDict\n](](" + text("w") + tensor(1, (2, 2), (1, 3)) + b"ee\x85R"
    assert read(pack(body)) == {"w": [[2, 5], [3, 6]]}


def doubled(times):
    """A list that holds another twice, and so on."""
    return b"]q\0" + b"h\0\x86q\0" * times


BAD_PICKLES = {
    "builtins.print": b"cbuiltins\nprint\n" + text("ran") + b"\x85R",
    "builtins.repr": text("builtins") + text("repr") + b"\x93",
    "builtins.dict": b"(ibuiltins\ndict\n",
    "builtins.set": b"\x8f",
    "TorchScript module __torch__.Net": b"c__torch__\nNet\n",
    "beyond its storage": tensor(offset=1),
    "reaches beyond": tensor(strides=(2**63 - 1, 2**62)),
    "an offset": tensor(offset=-1),
    "a stride": tensor(strides=(-3, 1)),
    "overflows": tensor(sizes=(2**62, 4), strides=(0, 0)),
    "a storage's size": tensor(elements=2**62),
    "another size": tensor(elements=2**40),
    "nest deeper": b"]q\0h\0a",
    "too many times": doubled(30),
    "longer than the limit": b"}" + text("a" * 1024) + tensor() + b"s",
    "two tensors have the name a.0": b"}(" + text("a") + tensor() + b"\x85" + text("a.0") + tensor() + b"u",
    "lacks its operands": b"R",
    "has not made": b"h\7",
}


@pytest.mark.parametrize("pack", [legacy, zipped])
@pytest.mark.parametrize("cause", BAD_PICKLES)
def test_bad_pickles(read, pack, cause):
    assert cause in read(pack(BAD_PICKLES[cause]))


def test_limits(read):
    assert "limit of 100000000 bytes" in read(legacy(b"X\xff\xff\xff\xff"))
    assert "limit of 10000000 instructions" in read(zipped(b"(" * 10_000_001, zipfile.ZIP_DEFLATED))
    claim = struct.pack("<II", 24, 24)
    assert "claim more bytes" in read(zipped(tensor()).replace(claim, struct.pack("<II", 24, 2**31)))


def test_other_and_damaged_files(read):
    assert "damaged" in read(zipped(tensor()).replace(VALUES.tobytes(), VALUES[::-1].tobytes()))
    assert "little-endian" in read(zipped(tensor(), byteorder=b"big"))
    assert "no tensors" in read(zipped(b"}"))
    for whole in (zipped(tensor()), legacy(tensor())):
        for length in range(9, len(whole), 37):
            assert "cut short" in read(whole[:length])
    assert "torch.save did not write" in read(pickle.dumps({"a": 1}))
    assert "Git LFS" in read(b"version https://git-lfs.github.com/spec/v1\n")
    assert "not a safetensors file" in read(b"<html>Not found</html>")
    assert "tar archive" in read(tarfile.TarInfo("sys_info").tobuf())
    arrays = io.BytesIO()
    np.savez(arrays, VALUES)
    assert "without a data.pkl" in read(arrays.getvalue())


@pytest.mark.parametrize("length", [0x7B, 0x80, 0x280])
def test_a_safetensors_file_may_start_like_another_format(read, length):
    header = json.dumps({"x": {"dtype": "F32", "shape": [6], "data_offsets": [0, 24]}}).encode().ljust(length)
    assert read(struct.pack("<Q", length) + header + VALUES.tobytes()) == {"x": VALUES.tolist()}


def test_shards(tmp_path):
    shutil.copy(TORCH / "model-0.safetensors", tmp_path)
    (tmp_path / "model-1.safetensors").symlink_to(TORCH / "model-1.safetensors")
    shard_of = json.loads((TORCH / "model.safetensors.index.json").read_text())["weight_map"]

    def read(contents, encoding="utf-8"):
        (tmp_path / "index").write_text(json.dumps(contents), encoding)
        return load(tmp_path / "index")

    assert read({"weight_map": shard_of}, "utf-8-sig").keys() == shard_of.keys()
    for shard, cause in (
        ("absent", "absent: No such file"),
        ("model-1.safetensors", "lists 0.bias in model-1.safetensors"),
        ("index", "cannot be a shard"),
        ("a/../../model-0.safetensors", "does not lie in"),
        (str(tmp_path / "model-0.safetensors"), "does not lie in"),
        (3, "damaged"),
    ):
        assert cause in read({"weight_map": shard_of | {"0.bias": shard}})
    assert "weight_map" in read({"n_layer": 6})
