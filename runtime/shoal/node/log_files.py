"""Reading the node's log folder on behalf of `shoal logs`. Nothing outside it can be named."""

from __future__ import annotations

import os
from typing import BinaryIO

from shoal.model.settings import KIB, MIB
from shoal.wire.reports import LogRequest, LogText

_CHUNK_BYTES = MIB
_TAIL_STEP_BYTES = 64 * KIB


def names_in(folder: str) -> list[str]:
    """Also as FOLDER/FILE, since each of Ray's libraries has a folder there."""
    names, inner_folders = _files_and_folders(folder)
    for inner in inner_folders:
        names += [f"{inner}/{name}" for name in _files_and_folders(f"{folder}/{inner}")[0]]
    return sorted(name for name in names if name.isprintable())


def _files_and_folders(folder: str) -> tuple[list[str], list[str]]:
    """No link is either."""
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return [], []
    files = [entry.name for entry in entries if entry.is_file(follow_symlinks=False)]
    return files, [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]


def read(folder: str, request: LogRequest) -> LogText:
    inner, slash, _ = request.name.rpartition("/")
    if "\0" in request.name or (slash and inner not in _files_and_folders(folder)[1]):
        return LogText(exists=False)
    path, offset = f"{folder}/{request.name}", request.offset
    if request.inode and _inode(path) != request.inode:
        # It was rotated. The rest of the old file comes first.
        if _inode(f"{path}.1") == request.inode:
            rest = _read_at(f"{path}.1", offset, -1)
            if rest.data:
                rest.at_end = False
                return rest
        offset = 0
    text = _read_at(path, offset, request.tail)
    if not text.exists:
        text.offset, text.inode = request.offset, request.inode
    return text


def _inode(path: str) -> int:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return 0


def _read_at(path: str, offset: int, tail: int) -> LogText:
    if os.path.islink(path) or not os.path.isfile(path):
        return LogText(exists=False)
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return LogText(exists=False)
    with open(fd, "rb") as file:
        status = os.fstat(fd)
        if tail >= 0:
            offset = _start_of_tail(file, status.st_size, tail)
        elif offset > status.st_size:  # it was truncated
            offset = 0
        file.seek(offset)
        data = file.read(_CHUNK_BYTES)
    return LogText(data, offset + len(data), status.st_ino, len(data) < _CHUNK_BYTES)


def _start_of_tail(file: BinaryIO, size_bytes: int, lines: int) -> int:
    if not lines:
        return size_bytes
    end = size_bytes - 1  # a final newline begins no line
    while end > 0:
        start = file.seek(max(end - _TAIL_STEP_BYTES, 0))
        block = file.read(end - start)
        if (count := block.count(b"\n")) >= lines:
            return start + len(block.rsplit(b"\n", lines)[0]) + 1
        lines, end = lines - count, start
    return 0
