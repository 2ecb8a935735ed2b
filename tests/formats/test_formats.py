"""Checks the readers and writers against NumPy, Pillow and safetensors, on files that those make."""

import gzip
import io
import json
import os
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from safetensors.numpy import load_file, save_file

PROBE = Path(os.environ["SPOOL_TEST_BUILD"]) / "bin" / "spool-test-probe"
RANDOM = np.random.default_rng(0)
PHOTO = Image.fromarray(RANDOM.integers(0, 256, (5, 7, 3), np.uint8)).resize((37, 24), Image.BICUBIC)


@pytest.fixture
def probe(tmp_path):
    def call(reader, contents, *arguments, load=np.load, refused=None):
        source = tmp_path / "in put"
        if contents is not None:
            source.write_bytes(contents)
        result = subprocess.run(
            [PROBE, reader, source, tmp_path / "out", *arguments], capture_output=True, text=True, errors="replace"
        )
        assert result.returncode == (1 if refused else 0), result.stderr
        if refused:
            assert "in put" in result.stderr and refused in result.stderr
            return None
        return load(tmp_path / "out") if load else result.stdout

    return call


def npy(array, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, **options)
    return file.getvalue()


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "<i2", ">i4", "<i8", "<u2", ">u4", "<f2", ">f4", "<f8"])
def test_npy_in_any_order(probe, dtype):
    array = RANDOM.integers(-100, 100, (2, 3, 4)).astype(dtype)
    for each in (array, np.asfortranarray(array), array[0, 0], array[0, 0, 0, ...], array[:0]):
        read = probe("npy", npy(each, version=(2, 0) if each.ndim == 1 else None))
        assert read.shape == each.shape and (read == each).all()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (npy(np.zeros(3, complex)), "c16"),
        (npy(np.zeros(3, "i4,f4")), "no dtype"),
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


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        *((mode, "PNG", {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")),
        ("P", "PNG", {"transparency": 3, "bits": 8}),
        *((mode, "JPEG", {}) for mode in ("RGB", "L", "CMYK")),
        ("RGB", "JPEG", {"progressive": True}),
    ],
)
def test_images_are_as_in_pillow(probe, mode, kind, options):
    contents = encoded(PHOTO.convert(mode), kind, **options)
    expected = np.asarray(Image.open(io.BytesIO(contents)).convert("RGB"), int)
    assert abs(probe("image", contents).transpose(1, 2, 0) - expected).max() <= (kind == "JPEG")


def test_sixteen_bits_are_scaled(probe):
    assert probe("image", encoded(Image.fromarray(np.array([[0, 257 * 9, 65535]], np.uint16)), "PNG"))[1].tolist() == [
        [0, 9, 255]
    ]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_are_upright(probe, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    contents = encoded(PHOTO, "JPEG", exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(contents))), int)
    assert abs(probe("image", contents).transpose(1, 2, 0) - expected).max() <= 1


def test_resizing_is_as_in_pillow(probe):
    for side in (9, 50):
        expected = np.asarray(PHOTO.resize((side, side), Image.BILINEAR), int)
        assert abs(probe("resize", encoded(PHOTO, "PNG"), str(side)).transpose(1, 2, 0) - expected).max() <= 1


def test_bad_images(probe):
    probe("image", encoded(PHOTO, "JPEG")[:-100], refused="Premature end")
    probe("image", encoded(PHOTO, "PNG")[:-100], refused="cut short")
    probe("image", encoded(PHOTO, "GIF"), refused="neither")
    png = encoded(PHOTO, "PNG")
    header = b"IHDR" + struct.pack(">II", 900_000, 900_000) + png[24:29]
    probe("image", png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:], refused="limit")


def test_image_folders(probe, tmp_path):
    root = tmp_path / "in put"
    for name in (
        "dog/b.JPG",
        "dog/more/a.png",
        "cat/z.jpeg",
        "cat/._z.jpeg",
        "cat/Thumbs.db",
        ".ipynb_checkpoints/c.png",
        "__MACOSX/d.png",
        "loose.png",
        "notes/list.txt",
    ):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encoded(PHOTO, "PNG"))
    assert probe("folder", None, load=None) == "0 z.jpeg\n1 b.JPG\n1 a.png\n"
    assert probe("folder", None, "ant", "cat", "cow", "dog", load=None) == "1 z.jpeg\n3 b.JPG\n3 a.png\n"
    probe("folder", None, "cat", refused='"dog" is not among')
    (root / "dog/b.JPG").write_bytes(b"<html>")
    probe("folder", None, refused="dog/b.JPG")


@pytest.mark.parametrize(
    "text",
    [
        "a,note,b\n1.5,x,-2\n3,y,4e3\n",
        '\ufeff"a","note","b"\r\n"1.5","say ""hi"", then\r\nleave",-2\r\n3,,4E+03\r\n,,\r\n\r\n',
        'a, note, b,\r1.5, 5" disk, -2,\r+3, y, 4000',
    ],
)
def test_csv_as_spreadsheets_save_it(probe, text):
    assert probe("csv", text.encode(), "b", "a").tolist() == [[-2, 1.5], [4000, 3]]


def test_csv_with_decimal_commas(probe):
    assert probe("european_csv", b"a;b\n1,5;2\n", "a").tolist() == [[1.5]]
    probe("european_csv", b"a;b\n1.500;2\n", "a", refused='row 2, column "a"')


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"a,b\n1,2\n,3\n", 'row 3, column "a": the cell is empty'),
        (b"a\n1\n\n3\n", 'row 3, column "a"'),
        (b'a,b\n"1,234",2\n', 'row 2, column "a": "1,234"'),
        (b"a,b\n#N/A,2\n", "#N/A"),
        (b"a,b\n1,5,2\n", "row 2: it has 3 cells"),
        (b'a,b\n1,"2\n', "row 2: a quote"),
        (b"a;b\n1;2\n", "another delimiter"),
        (b"a,a\n1,2\n", "2 columns"),
        ("a,b\n1,2\n".encode("utf-16"), "UTF-16"),
        (b"", "empty"),
    ],
)
def test_bad_csv(probe, contents, cause):
    probe("csv", contents, "a", refused=cause)
