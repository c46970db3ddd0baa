"""Unpacking an archive that anyone may have made, so that it stays inside its folder."""

from __future__ import annotations

import os
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any, NamedTuple

from shoal.model.settings import MAX_ARCHIVE_DEPTH, MIB
from shoal.node.environment_cache import MAX_CACHE_BYTES, Deadline

_TAR_END_BYTES = 16 * MIB  # more than any tool pads one with
_BLOCK_BYTES = 4096  # what even an empty file costs
_MADE_ON_DOS, _MADE_ON_UNIX, _NAME_IS_UTF8 = 0, 3, 0x800  # from the zip format


class _Member(NamedTuple):
    name: str
    mode: int  # with its type
    open: Callable[[], Any]
    link: str = ""


def unpack(
    archive: IO[bytes], folder: str, deadline: Deadline, max_bytes: int = MAX_CACHE_BYTES
) -> None:
    """Raises ValueError for an archive that is damaged, too large or reaches outside."""
    try:
        _unpack(archive, folder, deadline, max_bytes)
    except (ValueError, TimeoutError):
        raise
    except Exception as error:  # each format and decompressor has errors of its own
        if isinstance(error, OSError) and error.errno:
            raise ValueError(f"it cannot be unpacked: {error}") from None
        raise ValueError("it is not a whole zip or tar archive, or it is encrypted.") from None


def _unpack(archive: IO[bytes], folder: str, deadline: Deadline, max_bytes: int) -> None:
    root, room, links = os.path.realpath(folder), max_bytes, {}

    def charge(size_bytes: int) -> None:
        nonlocal room
        deadline.check()
        if (room := room - size_bytes) < 0:
            raise ValueError(f"it unpacks to more than {max_bytes // MIB} MiB.")

    for member in _members(archive):
        charge(_BLOCK_BYTES)
        if os.path.isabs(member.name) or ".." in member.name.split("/"):
            raise ValueError(f"its member {member.name!r} lies outside the archive's folder.")
        if member.name.count("/") > MAX_ARCHIVE_DEPTH:
            raise ValueError(f"its folders are nested more than {MAX_ARCHIVE_DEPTH} deep.")
        path = os.path.join(root, member.name)
        os.makedirs(path if stat.S_ISDIR(member.mode) else os.path.dirname(path), exist_ok=True)
        if stat.S_ISLNK(member.mode):
            links[path] = member
        elif stat.S_ISREG(member.mode):
            with member.open() as source, open(path, "wb") as file:
                while chunk := source.read(MIB):
                    charge(len(chunk))
                    file.write(chunk)
            os.chmod(path, 0o755 if member.mode & 0o100 else 0o644)
    # Links come last, when every folder is a real one, so nothing is ever written through one.
    for path, member in links.items():
        os.symlink(member.link, path)
    for path, member in links.items():
        if os.path.commonpath([root, os.path.realpath(path)]) != root:
            raise ValueError(f"its link {member.name!r} points outside the archive's folder.")


def _members(archive: IO[bytes]) -> Iterator[_Member]:
    archive.seek(0)
    is_zip = archive.read(2) == b"PK"
    archive.seek(0)
    return _zip_members(archive) if is_zip else _tar_members(archive)


def _zip_members(file: IO[bytes]) -> Iterator[_Member]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            name, mode = _name_of(info), info.external_attr >> 16
            opener = partial(archive.open, info)
            if stat.S_ISLNK(mode):
                with opener() as link:
                    yield _Member(name, mode, opener, os.fsdecode(link.read(4096)))
            else:
                kind = stat.S_IFDIR if name.endswith("/") else stat.S_IFREG
                yield _Member(name, kind | stat.S_IMODE(mode), opener)


def _name_of(info: zipfile.ZipInfo) -> str:
    """As `unzip` takes it: Windows tools may write backslashes, and Unix ones raw bytes."""
    if info.create_system == _MADE_ON_DOS:
        return info.filename.replace("\\", "/")
    if info.create_system == _MADE_ON_UNIX and not info.flag_bits & _NAME_IS_UTF8:
        return os.fsdecode(info.orig_filename.encode("cp437"))
    return info.filename


def _tar_members(file: IO[bytes]) -> Iterator[_Member]:
    """Devices and pipes are left out, and a hard link becomes a copy."""
    with tarfile.open(fileobj=file) as archive:
        for info in archive:
            opener = partial(archive.extractfile, info)
            if info.issym():
                yield _Member(info.name, stat.S_IFLNK, opener, info.linkname)
            elif info.isdir():
                yield _Member(info.name, stat.S_IFDIR, opener)
            elif info.isfile() or info.islnk():
                yield _Member(info.name, stat.S_IFREG | stat.S_IMODE(info.mode), opener)
        # `tarfile` takes a damaged header for the end, and stops short of the stream's checksum.
        assert archive.fileobj is not None
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE).strip(b"\0"):
            raise tarfile.ReadError
        archive.fileobj.read(_TAR_END_BYTES)
