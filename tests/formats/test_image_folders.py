"""Checks which files an image folder takes, and which labels it gives them."""

import pytest
from images import encoded, photo


@pytest.fixture
def root(tmp_path):
    return tmp_path / "in put"


def add(root, *names, kind="PNG"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encoded(photo(), kind))


def test_hidden_and_other_files_are_left_out(probe, root):
    add(root, "dog/b.JPG", "dog/more/a.png", "cat/z.jpeg", "loose.png")
    add(root, "cat/._z.jpeg", "cat/Thumbs.db", ".ipynb_checkpoints/c.png", "__MACOSX/d.png")
    (root / "cat/README").write_text("Cats")
    assert probe("folder", None, load=None) == "0 z.jpeg\n1 b.JPG\n1 a.png\n"
    assert probe("folder", None, "ant", "cat", "cow", "dog", load=None) == "1 z.jpeg\n3 b.JPG\n3 a.png\n"
    probe("folder", None, "cat", refused='"dog" is not among')
    (root / "dog/b.JPG").write_bytes(b"<html>")
    probe("folder", None, refused="dog/b.JPG")


def test_each_format_makes_a_class(probe, root):
    kinds = {"a.bmp": "BMP", "b.tif": "TIFF", "c.TIFF": "TIFF", "d.webp": "WEBP", "e.ppm": "PPM", "f.pgm": "PPM"}
    kinds |= {"g.gif": "GIF", "h.jfif": "JPEG", "i.jpg": "WEBP", "j": "JPEG"}
    for name, kind in kinds.items():
        add(root, f"{name[0]}/{name}", kind=kind)
    assert probe("folder", None, load=None) == "".join(f"{label} {name}\n" for label, name in enumerate(kinds))


def test_links_are_followed(probe, root, tmp_path):
    add(tmp_path, "store/x.png", "in put/cat/a.png")
    (root / "dog").symlink_to(tmp_path / "store")
    (root / "cat/more").symlink_to(tmp_path / "store")
    assert probe("folder", None, load=None) == "0 a.png\n0 x.png\n1 x.png\n"
    (root / "cat/all").symlink_to(root)
    probe("folder", None, refused="cat/all: it links to a folder that it is in")
    (root / "cat/all").unlink()
    (root / "ant").symlink_to(tmp_path / "unmounted")
    probe("folder", None, refused="unmounted, which is not there")


def test_nothing_vanishes_silently(probe, root):
    add(root, "cat/a.png", "cow/list.txt", "dog/b.png")
    probe("folder", None, refused='the class "cow" has no image')
    assert probe("folder", None, "cat", "dog", load=None) == "0 a.png\n1 b.png\n"
    add(root, "cow/c.HEIC")
    probe("folder", None, refused="c.HEIC: images of this kind cannot be read")
