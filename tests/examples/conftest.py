"""Small data sets for the example programs."""

import gzip

import pytest
from programs import IMAGES, LABELS, idx, striped_images


@pytest.fixture
def data(tmp_path):
    for name, array in zip((IMAGES, LABELS), striped_images(100), strict=True):
        (tmp_path / name).write_bytes(gzip.compress(idx(array)))
    for name, array in zip(("t10k-images.idx3-ubyte", "t10k-labels-idx1-ubyte"), striped_images(30), strict=True):
        (tmp_path / name).write_bytes(idx(array))
    (tmp_path / "text").write_text("the quick brown fox jumps over the lazy dog\n" * 400)
    return tmp_path
