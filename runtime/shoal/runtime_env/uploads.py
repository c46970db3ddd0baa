"""Replacing the local paths of a runtime environment by the URIs of uploaded packages."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import IO, TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from shoal.environments.fields import (
    ARCHIVE_SUFFIXES,
    INSTALLERS,
    WHEEL_SUFFIX,
    is_uri,
    normalize,
    requirements_path,
)
from shoal.environments.packages import Packages, check_size, digest_of
from shoal.environments.setup_hook import HOOK

if TYPE_CHECKING:
    from shoal.worker.backend import Backend

# Takes a package's name and its bytes, at position 0. It may skip a name that it has already.
Store = Callable[[str, IO[bytes]], object]
# The URI of a path, by whether it is a module and what was excluded.
_Uploaded = dict[tuple[str, bool, tuple[str, ...]], str]

_uploaded: WeakKeyDictionary[Backend, _Uploaded] = WeakKeyDictionary()
# What a requirements file held when it was first read, by how it was asked for.
_required: WeakKeyDictionary[Backend, dict[tuple[str, str], object]] = WeakKeyDictionary()


def upload(env: dict[str, Any], store: Store) -> dict[str, Any]:
    """`env`, checked and with nothing local left in it, so that it can travel as JSON."""
    fields = normalize(env)
    if callable(fields.get(HOOK)):  # the submitter's Python need not be the cluster's
        raise TypeError(f"A submitted job's {HOOK} must be a path, such as 'module.function'.")
    return _upload(fields, store, {})


def upload_for_job(env: dict[str, Any], fields: dict[str, Any], backend: Backend) -> dict[str, Any]:
    """`fields` are `env` in its full form. What a path first held counts for the connection."""
    for tool in INSTALLERS:
        if tool in fields and (path := requirements_path(tool, env[tool])):
            key = os.path.abspath(path), repr((tool, env[tool]))
            fields[tool] = _required.setdefault(backend, {}).setdefault(key, fields[tool])
    store = partial(Packages(backend.ask).put, job_id=backend.job.id)
    return _upload(fields, store, _uploaded.setdefault(backend, {}))


def _upload(fields: dict[str, Any], store: Store, uploaded: _Uploaded) -> dict[str, Any]:
    fields = dict(fields)
    excludes = tuple(fields.pop("excludes", ()))

    def uri_of(location: str | ModuleType, as_module: bool) -> str:
        if isinstance(location, ModuleType):
            location = _path_of(location)
        if is_uri(location):
            return location
        key = os.path.abspath(os.path.expanduser(location)), as_module, excludes
        if key not in uploaded:
            uploaded[key] = f"gcs://{_store_path(*key, store)}"  # Ray Serve knows this scheme
        return uploaded[key]

    if "working_dir" in fields:
        fields["working_dir"] = uri_of(fields["working_dir"], False)
    if "py_modules" in fields:
        fields["py_modules"] = [uri_of(each, True) for each in fields["py_modules"]]
    return fields


def _path_of(module: ModuleType) -> str:
    paths = list(getattr(module, "__path__", None) or [getattr(module, "__file__", None)])
    if len(paths) != 1 or not paths[0]:
        raise ValueError(
            f"py_modules cannot upload the module {module.__name__}, which is not in one file or "
            "one folder. Give its path instead."
        )
    return str(paths[0])


def _store_path(path: str, as_module: bool, excludes: tuple[str, ...], store: Store) -> str:
    from shoal.runtime_env.packing import pack

    field = "py_modules" if as_module else "working_dir"
    packed = (*ARCHIVE_SUFFIXES, WHEEL_SUFFIX) if as_module else ARCHIVE_SUFFIXES
    is_file = os.path.isfile(path)
    suffix = next((each for each in packed if is_file and path.endswith(each)), None)
    if not (suffix or os.path.isdir(path) or (is_file and as_module)):
        kinds = "a file" if as_module else f"an archive ({', '.join(packed)})"
        raise ValueError(f"{field} names {path}, which must be an existing folder or {kinds}.")
    with open(path, "rb") if suffix else tempfile.TemporaryFile() as file:
        if suffix:
            check_size(path, os.path.getsize(path))
        else:
            try:
                pack(path, excludes, as_module, file)
            except (OSError, UnicodeError) as error:
                raise ValueError(f"The {field} {path} cannot be packed: {error}") from None
        name = digest_of(file)[:32] + (suffix or ".zip")
        store(name, file)
    return name
