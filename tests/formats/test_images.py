"""Checks the image readers and the writer against Pillow."""

import io
import struct

import numpy as np
import pytest
from images import RANDOM, bmp, encoded, in_pillow, interlaced_png, photo, png_chunk, tiff, tiles
from PIL import Image, PngImagePlugin

RGB = np.asarray(photo())
SIZE = {256: 37, 257: 24}


def assert_as_in_pillow(probe, contents, tolerance=0):
    read, expected = probe("image", contents), in_pillow(contents)
    assert read.shape == expected.shape and abs(read - expected).max() <= tolerance


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *(("PNG", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")),
        ("PNG", "P", {"transparency": 3, "bits": 8}),
        *(("JPEG", mode, {}) for mode in ("RGB", "L", "CMYK")),
        ("JPEG", "RGB", {"progressive": True}),
        *(("WEBP", mode, {"lossless": lossless}) for mode in ("RGB", "RGBA") for lossless in (False, True)),
        *(("GIF", mode, {"interlace": interlace}) for mode in ("P", "L") for interlace in (False, True)),
        ("GIF", "P", {"transparency": 3, "comment": b"words"}),
        *(
            (kind, "RGB", {"save_all": True, "append_images": [photo().rotate(90)]})
            for kind in ("WEBP", "GIF", "TIFF", "PNG", "MPO")
        ),
        *(("BMP", mode, {}) for mode in ("RGB", "RGBA", "L", "P", "1")),
        *(("PPM", mode, {}) for mode in ("RGB", "L", "1")),
        *(("TIFF", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1", "CMYK", "I")),
        *(("TIFF", "RGB", {"compression": each}) for each in ("tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg")),
        ("TIFF", "L", {"compression": "tiff_lzw", "strip_size": 200}),
        ("TIFF", "1", {"compression": "group4"}),
        ("TIFF", "RGB", {"big_tiff": True}),
    ],
)
def test_what_pillow_writes(probe, kind, mode, options):
    is_rounded = kind in ("JPEG", "MPO") or mode == "CMYK" or options.get("compression") == "jpeg"
    assert_as_in_pillow(probe, encoded(photo(mode), kind, **options), is_rounded)


def moved_gif():
    contents = encoded(photo("P"), "GIF", transparency=5)
    frame = struct.pack("<B4H", 0x2C, 0, 0, 37, 24)
    return (
        contents[:6]
        + struct.pack("<2H", 50, 20)
        + contents[10:].replace(frame, struct.pack("<B4H", 0x2C, 3, 2, 37, 24))
    )


def jpeg_with_a_short_scan():
    contents = encoded(photo(), "JPEG")
    return contents[:-6] + contents[-2:]


OTHER_FILES = {
    "a PNG of over a million pixels in a row": encoded(photo().resize((1_000_001, 1)), "PNG"),
    "an interlaced PNG": interlaced_png(RGB),
    "a PNG of two bits": encoded(photo().quantize(4), "PNG"),
    "a PNG without its end": encoded(photo(), "PNG")[:-12],
    "a JPEG whose scan is short": jpeg_with_a_short_scan(),
    "a GIF whose frame is not its screen": moved_gif(),
    "a BMP from the top down": bmp(5, -3, 24),
    "a BMP of four bits": bmp(5, 3, 4),
    "a BMP of 555": bmp(5, 3, 16),
    "a BMP of 565": bmp(5, 3, 16, compression=3, masks=(0xF800, 0x7E0, 0x1F)),
    "a BMP with alpha first": bmp(5, 3, 32, compression=3, masks=(0xFF000000, 0xFF0000, 0xFF00)),
    "a BMP of OS/2": bmp(5, 3, 8, oldest=True),
    "a BMP with runs of bytes": bmp(5, 3, 8, b"\2\7\0\3abc\0\0\0" + b"\1x\0\2\2\0\2y\0\0" + b"\5z\0\1", 1),
    "a BMP with runs of half bytes": bmp(7, 2, 4, b"\3\x12\0\4\x34\x56\0\0\7\xab\0\1", 2),
    "bits as text": b"P1\n# a comment\n3 2\n011\n1 0 0",
    "grey as text": b"P2 2 2 15 0 5 # within\n10 15\n",
    "colors as text": b"P3 1 2 1000 0 333 1000\r\n1 2 3\r\n",
    "colors of two bytes": b"P6 4 3 65535\n" + RANDOM.bytes(72),
    "grey up to 100": b"P5\n3 1\n100\n\0\x20\x64",
    "a TIFF in tiles": tiff(tiles(RGB), SIZE | {258: [8] * 3, 262: 2, 277: 3, 322: 16, 323: 16}),
    "a grey TIFF in tiles": tiff(tiles(RGB[..., 0]), SIZE | {258: 8, 262: 1, 322: 16, 323: 16}),
    "a TIFF in planes": tiff(
        [RGB[..., each].tobytes() for each in range(3)], SIZE | {258: [8] * 3, 262: 2, 277: 3, 284: 2}
    ),
    "a TIFF where 0 is white": tiff([RANDOM.bytes(19 * 24)], SIZE | {258: 4, 262: 0}),
    "a TIFF whose colors hold their alpha": tiff(
        [photo("RGBA").convert("RGBa").tobytes()], SIZE | {258: [8] * 4, 262: 2, 277: 4, 338: 1}
    ),
}


@pytest.mark.parametrize("name", OTHER_FILES)
def test_what_other_programs_write(probe, name):
    assert_as_in_pillow(probe, OTHER_FILES[name], "JPEG" in name)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_in_an_image_and_kept_in_a_mask(probe, kind):
    contents = encoded(Image.fromarray(np.array([[0, 257 * 9, 65535]], np.uint16)), kind)
    assert probe("image", contents)[1].tolist() == [[0, 9, 255]]
    assert probe("mask", contents).tolist() == [[0, 257 * 9, 65535]]


def test_tiff_of_reals_and_wide_integers(probe):
    reals = encoded(Image.fromarray(np.float32([[0, 0.2, 1]])), "TIFF")
    assert probe("image", reals)[0].tolist() == [[0, 51, 255]]
    probe("mask", reals, refused="whole numbers")
    labels = encoded(Image.fromarray(np.int32([[-1, 70_000]])), "TIFF")
    assert probe("mask", labels).tolist() == [[-1, 70_000]]
    probe("image", labels, refused="255 (white)")


@pytest.mark.parametrize("kind", ["PNG", "GIF", "BMP", "TIFF"])
@pytest.mark.parametrize("image", [photo("P"), photo().quantize(3), photo("L")], ids=["P", "P3", "L"])
def test_masks_keep_their_numbers(probe, kind, image):
    contents = encoded(image, kind)
    np.testing.assert_array_equal(
        probe("mask", contents), np.asarray(Image.open(io.BytesIO(contents)), int), strict=True
    )


def test_masks_in_rgb_must_be_grey(probe):
    assert (probe("mask", encoded(photo("L").convert("RGB"), "WEBP", lossless=True)) == photo("L")).all()
    probe("mask", encoded(photo(), "PNG"), refused="colors")


def exif_with(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_photos_are_upright(probe, kind, orientation):
    contents = encoded(photo(), kind, exif=exif_with(orientation))
    assert in_pillow(contents).shape[1] == (37 if orientation > 4 else 24)
    assert_as_in_pillow(probe, contents, kind == "JPEG")


def png_with_text(key, text):
    info = PngImagePlugin.PngInfo()
    info.add_itxt(key, text, zip=True)
    return encoded(photo(), "PNG", pnginfo=info)


LONG = b"Exif\0\0MM\0*" + struct.pack(">IH2H3I", 8, 1, 0x0112, 4, 1, 6, 0)
XMP = b'<rdf:Description tiff:Orientation="8"/>'
TURNED_FILES = {
    "a big-endian LONG": encoded(photo(), "JPEG", exif=LONG),
    "XMP": encoded(photo(), "JPEG", xmp=XMP),
    "an element of XMP": encoded(photo(), "JPEG", xmp=b"<tiff:Orientation>5</tiff:Orientation>"),
    "EXIF before XMP": encoded(photo(), "JPEG", exif=exif_with(6), xmp=XMP),
    "XMP beside other EXIF": encoded(photo(), "JPEG", exif=LONG.replace(b"\1\x12", b"\1\x13"), xmp=XMP),
    "XMP in WebP": encoded(photo(), "WEBP", xmp=XMP),
    "XMP in TIFF": encoded(photo(), "TIFF", tiffinfo={700: XMP}, compression="tiff_lzw"),
    "XMP in PNG": png_with_text("XML:com.adobe.xmp", XMP.decode()),
    "EXIF as text in PNG": png_with_text("Raw profile type exif", f"\nexif\n32\n{LONG[:9].hex()}\n{LONG[9:].hex()}\n"),
    "EXIF at the end of a PNG": encoded(photo(), "PNG")[:-12] + png_chunk(b"eXIf", LONG[6:]) + png_chunk(b"IEND", b""),
}


@pytest.mark.parametrize("name", TURNED_FILES)
def test_orientations_wherever_they_are(probe, name):
    assert in_pillow(TURNED_FILES[name]).shape == (3, 37, 24)
    assert_as_in_pillow(probe, TURNED_FILES[name], 1)


def test_masks_turn_with_their_images(probe):
    contents = encoded(photo("P"), "PNG", exif=exif_with(6))
    assert (probe("mask", contents) == np.rot90(photo("P"), -1)).all()


def test_resizing_is_as_in_pillow(probe):
    for side in (9, 50):
        expected = np.asarray(photo().resize((side, side), Image.BILINEAR), int)
        assert abs(probe("resize", encoded(photo(), "PNG"), str(side)).transpose(1, 2, 0) - expected).max() <= 1


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "PPM"])
def test_files_that_are_cut_short(probe, kind, mode):
    contents = encoded(photo(mode), kind)
    for length in (20, len(contents) - 100):
        probe("image", contents[:length], refused="Premature end" if kind == "JPEG" else "cut short")


def test_bad_images(probe):
    probe("image", b"", refused="empty")
    probe("image", b"<html>", refused="not a JPEG, PNG")
    png = encoded(photo(), "PNG")
    for side, cause in ((900_000, "limit"), (16_000, "cut short")):
        probe(
            "image", png[:8] + png_chunk(b"IHDR", struct.pack(">II", side, side) + png[24:29]) + png[33:], refused=cause
        )
    probe("image", bmp(2**31 - 1, -(2**31), 8, b""), refused="limit")
    probe("image", bmp(-5, 3, 8, b""), refused="-5 x 3")
    probe("image", bmp(5, 3, 7), refused="7 bits")
    probe("image", b"P2 1 1 9 10", refused="from 0 to 9")


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_pillow_reads_what_is_written(probe, tmp_path, mode):
    pixels = np.asarray(photo(mode))
    planes = np.moveaxis(pixels, 2, 0) if pixels.ndim == 3 else pixels

    def written(array, extension):
        file = io.BytesIO()
        np.save(file, array)
        probe("write_image", file.getvalue(), extension, load=None)
        return Image.open(tmp_path / f"out{extension}")

    for array in (planes, np.float32(planes / 255)):
        image = written(array, ".png")
        assert image.mode == mode and (np.asarray(image) == pixels).all()
    if "A" not in mode:
        expected = np.asarray(Image.open(io.BytesIO(encoded(photo(mode), "JPEG", quality=90))), int)
        assert abs(np.asarray(written(planes, ".JPG")) - expected).max() <= 1
