"""Holds the sources to the levels and the folder sizes that docs/architecture.md gives."""

import re
from collections import Counter

from project import PROJECT

MOST_FILES = 24
TABLE = re.findall(r"^\| (\d+) \| (.*?) \|", (PROJECT / "docs/architecture.md").read_text(), re.MULTILINE)
LEVELS = {folder: int(level) for level, cell in TABLE for folder in re.findall(r"`(.*?)`", cell)}


def sources(*folders):
    paths = (path for folder in folders for path in (PROJECT / folder).rglob("*"))
    return [path.relative_to(PROJECT) for path in paths if path.suffix in {".h", ".cpp", ".cuh", ".py"}]


def includes(path):
    return re.findall(r'^#include "(.*)"', (PROJECT / path).read_text(), re.MULTILINE)


def folder_of(path):
    return next((folder for folder in LEVELS if str(path).startswith(folder)), None)


LIBRARY = sources("src", "kernels", "layers", "optim", "onnx")


def test_every_folder_of_the_library_has_a_level():
    assert len(LIBRARY) > 300
    assert [path for path in LIBRARY if folder_of(path) is None] == []


def test_private_headers_come_from_earlier_levels():
    def is_allowed(path, header):
        own, other = folder_of(path), folder_of(header)
        if other is None:
            return header.startswith("spool/") or (header.startswith("tools/") and path.name == "main.cpp")
        return other == own or (LEVELS[other] < LEVELS[own] and other != "kernels/")

    assert [(path, header) for path in LIBRARY for header in includes(path) if not is_allowed(path, header)] == []


def test_public_headers_and_programs_include_no_private_ones():
    outside = sources("include", "examples")
    assert [(path, header) for path in outside for header in includes(path) if folder_of(header)] == []


def test_no_folder_is_a_long_flat_list():
    counts = Counter(path.parent for path in LIBRARY + sources("include", "bench", "examples", "tests"))
    assert {folder: count for folder, count in counts.items() if count > MOST_FILES} == {}
