"""Where histories are kept: a folder, or any URL that fsspec knows, such as s3://BUCKET/FOLDER."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

from shoal.util.history.archive import SUFFIX, Archive
from shoal.util.history.hiding import without_passwords


def put(source: str, place: str, name: str) -> str:
    """Copies a file there, and returns its path. No reader finds a part of it under that name."""
    path = f"{place.rstrip('/')}/{name}"
    with _errors("write", path):
        if (local := _local(path)) is not None:
            _put_local(source, local)
            return local
        system, inner = _remote(path)
        with suppress(Exception):  # a store has no folders, and may let us do nothing but write
            if not system.async_impl:
                system.makedirs(inner.rpartition("/")[0], exist_ok=True)
        system.put_file(source, inner)  # an object appears only when its upload is complete
    return without_passwords(path)


def _put_local(source: str, path: str) -> None:
    os.makedirs(folder := os.path.dirname(path), exist_ok=True)
    partial = f"{path}.{os.urandom(4).hex()}.partial"
    try:
        with open(source, "rb") as original, open(partial, "xb") as copy:
            shutil.copyfileobj(original, copy)
            copy.flush()
            os.fsync(copy.fileno())
        os.replace(partial, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial)
    fd = os.open(folder, os.O_RDONLY)
    with suppress(OSError):  # some network file systems cannot
        os.fsync(fd)
    os.close(fd)


def histories_at(path: str) -> list[str]:
    """The file that `path` names, or else the histories in that folder."""
    with _errors("read", path):
        if (local := _local(path)) is not None:
            if os.path.isfile(local):
                return [path]
            names = os.listdir(local)
        else:
            system, inner = _remote(path)
            if path.endswith(SUFFIX) or system.isfile(inner):
                return [path]
            names = [each.rpartition("/")[2] for each in system.ls(inner, detail=False)]
    found = sorted(f"{path.rstrip('/')}/{name}" for name in names if name.endswith(SUFFIX))
    if not found:
        cut = any(SUFFIX in name and name.endswith(".partial") for name in names)
        why = " One is being written, or its writing was cut short." * cut
        raise ValueError(f"There is no history in {without_passwords(path)}.{why}")
    return found


def open_history(path: str) -> Archive:
    """A file, or a folder with one history. All of it is read and checked."""
    path, *others = histories_at(path)
    if others:
        raise ValueError("That folder has several histories. `shoal history FOLDER` lists them.")
    with ExitStack() as undo:
        with _errors("read", path):
            file = undo.enter_context(_open(path))
            if _local(path) is None:
                with file as original:
                    file = undo.enter_context(tempfile.TemporaryFile())
                    shutil.copyfileobj(original, file)
        archive = Archive(file, without_passwords(path))
        archive.check()
        undo.pop_all()
    return archive


@contextmanager
def peek(path: str) -> Iterator[Archive]:
    """For its manifest alone."""
    with _errors("read", path):
        file = _open(path)
    with file:
        yield Archive(file, without_passwords(path))


def _open(path: str) -> IO[bytes]:
    if (local := _local(path)) is not None:
        return open(local, "rb")
    system, inner = _remote(path)
    return system.open(inner, "rb")  # type: ignore[no-any-return]


def _local(path: str) -> str | None:
    path = path.removeprefix("file://")
    return None if "://" in path else os.path.abspath(os.path.expanduser(path))


def _remote(path: str) -> tuple[Any, str]:
    import fsspec

    return fsspec.url_to_fs(path)  # type: ignore[no-any-return]


@contextmanager
def _errors(verb: str, path: str) -> Iterator[None]:
    """Each store's library has errors of its own, and ImportError names the package to install."""
    try:
        yield
    except Exception as error:
        reason = isinstance(error, OSError) and error.strerror
        text = f"Cannot {verb} {path}: {reason or f'{type(error).__name__}: {error}'}"
        kind = ValueError if isinstance(error, (ImportError, ValueError)) else OSError
        raise kind(without_passwords(text)) from None
