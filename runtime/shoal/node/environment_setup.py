"""Fetching and installing what one runtime environment needs. All of it blocks."""

from __future__ import annotations

import glob
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

from shoal.model.settings import MIB
from shoal.node.environment_cache import MAX_CACHE_BYTES, Cache, Deadline
from shoal.node.installing import Installation, python_of
from shoal.node.spawning import Environment
from shoal.node.unpacking import unpack
from shoal.runtime_env import fields
from shoal.runtime_env.packages import Ask, Packages
from shoal.wire.messages.head import GetIdentity, Identity, Request

_SILENCE_S = 60.0
_HEAD_PAUSE_S = 0.5


class Setup:
    """What it uses of the cache stays there until `holds` is closed."""

    def __init__(self, wanted: dict[str, Any], cache_root: str, ask: Ask, holds: ExitStack) -> None:
        self._wanted = wanted
        self._cache = Cache(cache_root)
        self._ask_once = ask
        self._holds = holds
        config = wanted.get("config", {})
        self._deadline = Deadline(
            config.get("setup_timeout_seconds", fields.DEFAULT_SETUP_TIMEOUT_S)
        )

    def run(self, env_vars: dict[str, str]) -> Environment:
        wanted, variables, cwd, python = self._wanted, dict(env_vars), "", ""
        path: list[str] = []
        needs: list[str] = []
        for uri in wanted.get("py_modules", []):
            folder = self._files(uri)
            path += dict.fromkeys([folder, _content_of(uri, folder)])
            if fields.file_name(uri).endswith(fields.WHEEL_SUFFIX):
                path += glob.glob(f"{glob.escape(folder)}/*.data/p*lib")
                needs += _requirements_of_wheel(folder)
        if uri := wanted.get("working_dir"):
            path.append(cwd := _content_of(uri, self._files(uri)))
        tool = "uv" if "uv" in wanted else "pip"
        config = wanted.get(tool, {})
        if packages := [*config.get("packages", []), *needs]:
            installation = Installation(tool, {**config, "packages": packages}, env_vars, cwd)
            build = partial(installation.build, deadline=self._deadline)
            folder = self._hold(installation.identity(self._cluster_id), build)
            variables["VIRTUAL_ENV"], python = folder, python_of(folder)
            _prepend(variables, "PATH", [os.path.dirname(python)])
        if path:
            _prepend(variables, "PYTHONPATH", path)  # for the programs that a task starts
        return Environment(variables, path, cwd, python)

    def _hold(self, identity: object, build: Callable[[str], object]) -> str:
        hold = self._cache.hold(identity, build, self._deadline)
        self._holds.enter_context(hold.lock)
        return hold.folder

    def _files(self, uri: str) -> str:
        """Tasks write into these folders, so each cluster has its own."""
        return self._hold((self._cluster_id(), uri), partial(self._fetch, uri))

    def _cluster_id(self) -> str:
        identity: Identity = self._ask(GetIdentity(), Identity)
        return identity.cluster_id

    def _fetch(self, uri: str, folder: str) -> None:
        chunks = Packages(self._ask).read(fields.file_name(uri)) if _is_stored(uri) else None
        try:
            with tempfile.TemporaryFile(dir=os.path.dirname(folder)) as archive:
                for chunk in chunks or self._download(uri):
                    self._deadline.check()
                    archive.write(chunk)
                    if archive.tell() > MAX_CACHE_BYTES:
                        raise ValueError(f"it is larger than {MAX_CACHE_BYTES // MIB} MiB.")
                unpack(archive, folder, self._deadline)
        except Exception as error:  # each decompressor and protocol has errors of its own
            raise ValueError(f"{_without_secrets(uri)} cannot be used: {error}") from None

    def _download(self, uri: str) -> Iterator[bytes]:
        import base64
        from urllib.parse import unquote, urlsplit
        from urllib.request import Request, urlopen

        parts = urlsplit(uri)
        login, _, host = parts.netloc.rpartition("@")
        request = Request(parts._replace(netloc=host).geturl(), headers={"User-Agent": "shoal"})
        if login:
            secret = base64.b64encode(unquote(login).encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {secret}")
        with urlopen(request, timeout=self._deadline.left_s(_SILENCE_S)) as response:
            while chunk := response.read1(MIB):
                yield chunk

    def _ask(self, request: Request, kind: Any) -> Any:
        while True:
            try:
                return self._ask_once(request, kind)
            except ConnectionError:  # the head may be restarting
                time.sleep(self._deadline.left_s(_HEAD_PAUSE_S))


def _is_stored(uri: str) -> bool:
    return uri.partition("://")[0] in fields.STORED_SCHEMES


def _without_secrets(uri: str) -> str:
    scheme, _, rest = uri.partition("?")[0].partition("://")
    authority, slash, path = rest.partition("/")
    return f"{scheme}://{authority.rpartition('@')[2]}{slash}{path}"


def _content_of(uri: str, folder: str) -> str:
    """A downloaded archive, such as one of a repository, wraps its content in one folder."""
    names = [name for name in os.listdir(folder) if name != "__MACOSX"]
    wrapped = len(names) == 1 and os.path.isdir(os.path.join(folder, names[0]))
    return os.path.join(folder, names[0]) if wrapped and not _is_stored(uri) else folder


def _requirements_of_wheel(folder: str) -> list[str]:
    from importlib.metadata import distributions

    needs = [need for each in distributions(path=[folder]) for need in each.requires or ()]
    return [need for need in needs if "extra" not in need.partition(";")[2]]


def _prepend(variables: dict[str, str], name: str, folders: list[str]) -> None:
    rest = variables.get(name, os.environ.get(name, ""))
    variables[name] = os.pathsep.join(filter(None, [*folders, rest]))
