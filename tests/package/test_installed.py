"""Checks that an installed prefix and the archive stand alone, wherever they are moved."""

import os
import re
import shutil
from pathlib import Path

import pytest
from project import BUILD, PROJECT, assert_learns, run, write_app

SYSTEM = re.compile(r"ld-linux|lib(c|m|dl|rt|pthread|resolv|stdc\+\+|gcc_s)\.so")
OPTIONAL = re.compile(r"lib(cudart|cublasLt|cudnn|nvrtc|nccl|mpi)\.so")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    for _ in range(2):  # An upgrade installs over what is there.
        run("env", f"DESTDIR={folder}", "cmake", "--install", BUILD, "--prefix", "/opt/first")
    yield (folder / "opt/first").rename(folder / "moved")
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    run("cpack", "-B", folder / "packed", cwd=BUILD)
    shutil.unpack_archive(*folder.glob("packed/*.tar.gz"), folder / "with a space")
    shutil.rmtree(folder / "packed")
    yield from (folder / "with a space").iterdir()
    shutil.rmtree(folder)


@pytest.fixture(params=["installed", "unpacked"])
def prefix(request):
    return request.getfixturevalue(request.param)


def dynamic_entries(binary, kind):
    return re.findall(rf"\((?:{kind})\).*\[(.*)\]", run("readelf", "--dynamic", binary))


def assert_loads_only_from(prefix, binary):
    loaded = dict(re.findall(r"(\S+) => (.*?)(?: \(0x\w+\))?$", run("ldd", binary), re.MULTILINE))
    assert any(name.startswith("libopenblas") for name in loaded)
    outside = {name: path for name, path in loaded.items() if not Path(path).resolve().is_relative_to(prefix)}
    assert {
        name: path for name, path in outside.items() if not (SYSTEM.match(name) and re.match("(/usr)?/lib", path))
    } == {}


def test_cmake_builds_a_program(prefix, tmp_path):
    write_app(tmp_path)
    run("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert_learns("build/app", tmp_path)
    assert_loads_only_from(prefix, tmp_path / "build/app")
    assert str(PROJECT) not in (tmp_path / "build/build.ninja").read_text()
    assert "opset 17" in run(prefix / "bin/spool-onnx", "info", tmp_path / "net.onnx")


def test_pkg_config_builds_a_program(installed, tmp_path, monkeypatch):
    write_app(tmp_path)
    monkeypatch.setenv("PKG_CONFIG_PATH", str(installed / "lib/pkgconfig"))
    run("sh", "-c", "c++ app.cpp $(pkg-config --cflags --libs spool)", cwd=tmp_path)
    assert_learns("./a.out", tmp_path)
    assert_loads_only_from(installed, tmp_path / "a.out")


def test_the_library_and_the_tool_find_their_own_libraries(prefix):
    assert_loads_only_from(prefix, prefix / "lib/libspool.so")
    assert_loads_only_from(prefix, prefix / "bin/spool-onnx")


def test_only_nvidias_libraries_and_mpi_are_outside(prefix):
    bundled = {each.name for each in (prefix / "lib/spool").iterdir()}
    assert not any(map(OPTIONAL.match, bundled))
    for plugin in prefix.glob("lib/libspool_*.so"):
        outside = set(dynamic_entries(plugin, "NEEDED")) - bundled
        assert [name for name in outside if not SYSTEM.match(name) and not OPTIONAL.match(name)] == []


def test_nothing_in_the_archive_points_outside(unpacked):
    for binary in [*unpacked.glob("lib/**/*.so*"), *unpacked.glob("bin/*")]:
        for folders in dynamic_entries(binary, "RPATH|RUNPATH"):
            assert all(each.startswith("$ORIGIN") for each in folders.split(":")), binary
    for link in filter(Path.is_symlink, unpacked.rglob("*")):
        assert link.exists() and not os.path.isabs(link.readlink()), link
    for text in [*unpacked.glob("lib/cmake/spool/*"), unpacked / "lib/pkgconfig/spool.pc"]:
        assert not re.search(r'[";= ]/\w', text.read_text()), text


def test_every_library_has_its_licence(prefix):
    notices = prefix / "share/doc/spool/third-party"
    rows = [line.split("\t") for line in (notices / "index.tsv").read_text().splitlines()[1:]]
    libraries = {each.resolve().name for each in (prefix / "lib/spool").iterdir()}
    assert {file for file, _, _ in rows} >= libraries | {"highway.h", "json.hpp", "dlpack.h", "CLI.hpp"}
    for file, package, version in rows:
        assert re.match(r"\d", version), file
        assert any(each.is_file() and each.stat().st_size > 200 for each in (notices / package).rglob("*")), file
