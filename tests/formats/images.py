"""Image files for the tests: by Pillow, and by hand where Pillow can read a kind but not write it."""

import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageOps

RANDOM = np.random.default_rng(0)
PHOTO = Image.fromarray(RANDOM.integers(0, 256, (5, 7, 4), np.uint8), "CMYK").resize((37, 24), Image.BICUBIC)
PHOTO = Image.merge("RGBA", PHOTO.split())
PALETTE = RANDOM.integers(0, 256, (256, 4), np.uint8)


def photo(mode="RGB"):
    return PHOTO.convert(mode) if "A" in mode else PHOTO.convert("RGB").convert(mode)


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def in_pillow(contents):
    """[3, height, width], upright."""
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(contents))).convert("RGB"), int).transpose(2, 0, 1)


def png_chunk(name, contents):
    return struct.pack(">I", len(contents)) + name + contents + struct.pack(">I", zlib.crc32(name + contents))


def interlaced_png(pixels):
    steps = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]
    rows = b"".join(b"\0" + row.tobytes() for y, dy, x, dx in steps for row in pixels[y::dy, x::dx])
    header = struct.pack(">2I5B", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 1)
    chunks = png_chunk(b"IHDR", header) + png_chunk(b"IDAT", zlib.compress(rows)) + png_chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def bmp(width, height, bits, pixels=None, compression=0, masks=(), oldest=False):
    """With random pixels, unless they are given."""
    if pixels is None:
        pixels = RANDOM.bytes(abs(height) * ((width * bits + 31) // 32) * 4)
    if oldest:
        header = struct.pack("<I4H", 12, width, height, 1, bits)
    else:
        header = struct.pack(f"<I2i2H6I{len(masks)}I", 40, width, height, 1, bits, compression, *[0] * 5, *masks)
    header += PALETTE[: 2**bits if bits <= 8 else 0, : 3 if oldest else 4].tobytes()
    return b"BM" + struct.pack("<3I", 14 + len(header) + len(pixels), 0, 14 + len(header)) + header + pixels


def tiff(blocks, tags):
    """Big-endian and not compressed. The blocks are tiles if the tags give their size, and else strips."""
    sizes = [len(block) for block in blocks]
    starts = (8 + np.cumsum([0, *sizes[:-1]])).tolist()
    tags = tags | ({324: starts, 325: sizes} if 322 in tags else {273: starts, 279: sizes})
    body, entries = b"".join(blocks), b""
    for tag, values in sorted(tags.items()):
        packed = np.array(values, ">u4").tobytes()
        entries += struct.pack(">2HI", tag, 4, len(packed) // 4)
        entries += packed if len(packed) == 4 else struct.pack(">I", 8 + len(body))
        body += packed
    return b"MM\0*" + struct.pack(">I", 8 + len(body)) + body + struct.pack(">H", len(tags)) + entries + bytes(4)


def tiles(pixels):
    padded = np.pad(pixels, [(0, -pixels.shape[0] % 16), (0, -pixels.shape[1] % 16)] + [(0, 0)] * (pixels.ndim - 2))
    corners = [(y, x) for y in range(0, len(padded), 16) for x in range(0, padded.shape[1], 16)]
    return [padded[y : y + 16, x : x + 16].tobytes() for y, x in corners]
