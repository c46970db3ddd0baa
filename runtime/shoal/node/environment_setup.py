"""Fetching and installing what one runtime environment of one job needs. All of it blocks."""

from __future__ import annotations

import glob
import json
import os
import shutil
import sysconfig
import tempfile
import time
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any

import msgspec

from shoal.environments import fields
from shoal.environments.conda import Description
from shoal.environments.packages import Ask, Packages, is_named_by_content
from shoal.model.os_text import unescape
from shoal.model.specs import JobSpec
from shoal.node.conda import Conda
from shoal.node.downloading import download, without_secrets
from shoal.node.environment_cache import Cache, Deadline, Hold
from shoal.node.installing import Installer, Resolution
from shoal.node.interpreters import find_interpreter
from shoal.node.job_contents import ChangedError, JobContents, Made, write_all
from shoal.node.resolving import Resolver, forget_choices
from shoal.node.search_path import Installed, arrange, node_folders
from shoal.node.spawning import Environment
from shoal.node.unpacking import unpack
from shoal.node.venvs import Venv
from shoal.wire.messages.head import Request

_HEAD_PAUSE_S = 0.5


class Setup:
    """What it uses of the cache stays there until `holds` is closed.

    `on_own` is told of each folder that is this job's alone.
    """

    def __init__(
        self,
        wanted: dict[str, Any],
        job: JobSpec,
        cache: Cache,
        ask: Ask,
        holds: ExitStack,
        on_own: Callable[[str], object],
    ) -> None:
        self._wanted = wanted
        self._job = job
        self._cache = cache
        self._ask_once = ask
        self._holds = holds
        self._on_own = on_own
        self._deadline = Deadline(fields.setup_timeout_s(wanted))
        self._contents = JobContents(job.family_id, self._ask, cache, self._deadline)

    def run(self, env_vars: dict[str, str]) -> Environment:
        wanted, cwd, installed = self._wanted, "", None
        modules: list[str] = []
        needs: list[str] = []
        for uri in wanted.get("py_modules", []):
            folder, content = self._files(uri)
            modules += dict.fromkeys([folder, content])
            if fields.file_name(uri).endswith(fields.WHEEL_SUFFIX):
                modules += glob.glob(f"{glob.escape(folder)}/*.data/p*lib")
                needs += _requirements_of_wheel(folder)
        if uri := wanted.get("working_dir"):
            _, cwd = self._files(uri)
        tool = "uv" if "uv" in wanted else "pip"
        config = wanted.get(tool, {})
        if "conda" in wanted:
            installed = self._conda(wanted["conda"], needs, env_vars, cwd)
        elif command := wanted.get(fields.PY_EXECUTABLE):
            own, start = (
                self._own(fields.PY_EXECUTABLE, lambda _: None),
                cwd or unescape(self._job.cwd),
            )
            installed = find_interpreter(command, env_vars, start, own, self._holds, self._deadline)
        elif packages := [*config.get("packages", []), *needs]:
            installer = Installer(tool, {**config, "packages": packages}, env_vars, cwd)
            installed = self._install(installer)
        return arrange(self._job, env_vars, modules, cwd, installed)

    def _keep(self, hold: Hold) -> str:
        self._holds.enter_context(hold.lock)
        return hold.folder

    def _own(self, identity: object, build: Callable[[str], object]) -> str:
        identity = self._job.family_id, identity
        self._on_own(self._cache.folder_for(identity))
        return self._keep(self._cache.hold(identity, build, self._deadline))

    def _ask(self, request: Request, kind: Any) -> Any:
        while True:
            self._deadline.check()
            try:
                return self._ask_once(request, kind)
            except ConnectionError:  # the head may be restarting
                time.sleep(self._deadline.left_s(_HEAD_PAUSE_S))

    # Files

    def _files(self, uri: str) -> tuple[str, str]:
        """Tasks write into a copy, so each job has its own. Returns it and its content."""
        folder = self._own(uri, partial(self._copy, uri))
        return f"{folder}/files", os.path.normpath(f"{folder}/{os.readlink(f'{folder}/content')}")

    def _copy(self, uri: str, folder: str) -> None:
        name, stored = fields.file_name(uri), uri.partition("://")[0] in fields.STORED_SCHEMES

        def fetch(file: IO[bytes], _note: bytes) -> Made:
            chunks = Packages(self._ask).read(name) if stored else download(uri, self._deadline)
            write_all(chunks, file)
            return Made()

        contents, is_fixed = self._contents, stored and is_named_by_content(name)
        os.mkdir(files := f"{folder}/files")
        try:
            with contents.uploaded(name) if is_fixed else contents.settled(uri, fetch) as content:
                if content.archive is None:
                    raise ValueError("it is empty.")
                unpack(content.archive, files, self._deadline)
        except Exception as error:  # each decompressor and protocol has errors of its own
            raise ValueError(f"{without_secrets(uri)} cannot be used: {error}") from None
        os.symlink("files" if stored else f"files/{_wrapper_in(files)}", f"{folder}/content")

    # Packages

    def _install(self, installer: Installer) -> Installed:
        # Wheels, and with them the versions to be had, differ between platforms.
        source = sysconfig.get_platform(), installer.request(self._wanted)
        folder = self._own(source, partial(self._settle, source, installer))
        resolution = _decode(Path(folder, "resolution").read_bytes())
        wheels = Path(folder, "wheels")

        def build(folder: str) -> None:
            try:
                Venv(installer, folder, self._deadline).install(resolution, wheels)
            except ValueError:
                forget_choices(installer, resolution, self._cache)
                raise

        identity = installer.identity(resolution)
        if resolution.is_live:
            venv = self._own((identity, installer.cwd), build)
        else:
            venv = self._keep(self._cache.hold_unchanged(identity, build, self._deadline))
        return Installed({"VIRTUAL_ENV": venv}, Venv.python_in(venv), resolution.left_to_node())

    def _conda(
        self, wanted: str | dict[str, Any], needs: list[str], env_vars: dict[str, str], cwd: str
    ) -> Installed:
        described = msgspec.convert({} if isinstance(wanted, str) else wanted, Description)
        variables = {name: str(each) for name, each in (described.variables or {}).items()}
        variables |= env_vars
        section = described.pip
        config = {"packages": [*(section.pip or ()), *needs], "constraints": section.constraints}
        conda = Conda(Installer("pip", config, variables, cwd), self._deadline)
        prefix = ""
        if not isinstance(wanted, str):
            identity, create = conda.identity(described), partial(conda.create, described)
            if conda.reads_files():
                made = self._own((identity, cwd), create)
            else:
                made = self._keep(self._cache.hold_unchanged(identity, create, self._deadline))
            prefix = conda.prefix_in(made)

        def activate(folder: str) -> None:
            conda.activate(prefix or conda.find(str(wanted), folder), folder)

        # The nodes of one machine may differ in their packages and their variables.
        node = node_folders(), sorted(os.environ.items())
        installed = conda.activated(self._own((prefix or wanted, variables, node), activate))
        unset = {name: each for name, each in variables.items() if name not in env_vars}
        return installed._replace(variables=unset | installed.variables)

    def _settle(self, source: object, installer: Installer, folder: str) -> None:
        os.mkdir(wheels := f"{folder}/wheels")
        resolve = partial(self._resolve, installer, folder)
        try:
            with self._contents.settled(source, resolve) as content:
                Path(folder, "resolution").write_bytes(content.note)
                if content.archive is not None:
                    unpack(content.archive, wheels, self._deadline)
        except ChangedError as error:
            raise ValueError(
                f"A path or URL for {installer.tool} cannot be used: {error}"
            ) from None

    def _resolve(self, installer: Installer, folder: str, file: IO[bytes], note: bytes) -> Made:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            os.mkdir(wheels := f"{scratch}/wheels")
            resolver = Resolver(installer, self._cache, self._deadline, f"{scratch}/venv", wheels)
            resolution = resolver.resolve(_decode(note).choices if note else None)
            _bundle(wheels, file)
        return Made(json.dumps(msgspec.to_builtins(resolution)).encode(), not resolver.has_built)


def _decode(note: bytes) -> Resolution:
    """`json`, since a line may name a path that is not UTF-8."""
    return msgspec.convert(json.loads(note), Resolution)


def _bundle(folder: str, file: IO[bytes]) -> None:
    if names := sorted(os.listdir(folder)):
        with zipfile.ZipFile(file, "w") as archive:
            for name in names:
                member = archive.open(zipfile.ZipInfo(name), "w", force_zip64=True)
                with member, open(os.path.join(folder, name), "rb") as wheel:
                    shutil.copyfileobj(wheel, member)


def _wrapper_in(folder: str) -> str:
    """A downloaded archive, such as one of a repository, wraps its content in one folder."""
    names = [name for name in os.listdir(folder) if name != "__MACOSX"]
    return names[0] if len(names) == 1 and os.path.isdir(os.path.join(folder, names[0])) else ""


def _requirements_of_wheel(folder: str) -> list[str]:
    from importlib.metadata import distributions

    needs = [need for each in distributions(path=[folder]) for need in each.requires or ()]
    return [need for need in needs if "extra" not in need.partition(";")[2]]
