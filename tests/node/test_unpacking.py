import gzip
import io
import os
import tarfile
import zipfile

import pytest

from archives import zipped
from shoal.node.environment_cache import Deadline
from shoal.node.unpacking import unpack


def tarred(*members):
    """Each is a name, for a file, or a name and where it links to."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, *link in members:
            info = tarfile.TarInfo(name)
            info.mode = 0o4755
            if link:
                info.type, info.linkname = tarfile.SYMTYPE, link[0]
            archive.addfile(info)
    return content.getvalue()


def zipped_link(name, target):
    info = zipfile.ZipInfo(name)
    info.external_attr = 0o120777 << 16
    return zipped({info: target})


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.mark.parametrize(
    "make",
    [
        lambda _: zipped({"../out": ""}),
        lambda _: zipped({"a/../../out": ""}),
        lambda outside: zipped({f"{outside}/out": ""}),
        lambda outside: zipped_link("link", str(outside)),
        lambda _: tarred(["../out"]),
        lambda _: tarred(["link", ".."]),
        lambda _: tarred(["link", ".."], ["link/out"]),
        lambda _: tarred(["link", ".."], ["link/out", "x"]),
        lambda _: tarred(["link", "../out"], ["link"]),
        lambda _: tarred(["up", "here/.."], ["here", "."]),
    ],
)
def test_an_archive_cannot_reach_outside_its_folder(make, folder):
    with pytest.raises(ValueError, match=r"outside|exists"):
        unpack(io.BytesIO(make(folder.parent)), str(folder), Deadline(-1))
    assert os.listdir(folder.parent) == ["in"]


def test_inner_links_and_the_right_to_run_are_kept(folder):
    unpack(io.BytesIO(tarred(["bin/run"], ["run", "bin/run"])), str(folder), Deadline(-1))
    assert (folder / "run").is_symlink()
    assert (folder / "run").stat().st_mode & 0o7777 == 0o755


def test_unpacking_stops_at_its_bound(folder):
    with pytest.raises(ValueError, match="more than 2 MiB"):
        unpack(io.BytesIO(zipped({"a": bytes(2**24)})), str(folder), Deadline(-1), 2**21)
    assert (folder / "a").stat().st_size <= 2**21


@pytest.mark.parametrize(
    "content", [b"", b"text", zipped({"a": "b"})[:-30]], ids=["empty", "text", "cut"]
)
def test_a_damaged_archive_is_called_so(content, folder):
    with pytest.raises(ValueError, match="not a whole"):
        unpack(io.BytesIO(content), str(folder), Deadline(-1))


def test_folders_may_be_nested_only_so_deep(folder):
    unpack(io.BytesIO(zipped({"a/" * 100 + "b": ""})), str(folder), Deadline(-1))
    with pytest.raises(ValueError, match="nested more than 100 deep"):
        unpack(io.BytesIO(zipped({"a/" * 101 + "b": ""})), str(folder), Deadline(-1))


def test_names_in_a_zip_are_those_that_its_maker_saw(folder):
    from_windows = zipfile.ZipInfo("pkg\\mod.py")
    from_windows.create_system = 0
    content = zipped({from_windows: "", "cafXX": ""}).replace(b"XX", "é".encode())
    unpack(io.BytesIO(content), folder, Deadline(-1))
    assert (folder / "pkg/mod.py").exists() and (folder / "café").exists()


@pytest.mark.parametrize("damage", ["header", "checksum"])
def test_a_damaged_tar_is_not_taken_for_a_shorter_one(folder, damage):
    plain = bytearray(gzip.decompress(tarred(["a"], ["b"])))
    plain[tarfile.BLOCKSIZE] ^= damage == "header"
    content = bytearray(gzip.compress(plain))
    content[-8] ^= damage == "checksum"
    with pytest.raises(ValueError, match="not a whole"):
        unpack(io.BytesIO(content), folder, Deadline(-1))
