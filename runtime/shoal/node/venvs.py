"""Virtual environments, filled by pip or uv, that lie on top of the node's own packages."""

from __future__ import annotations

import hashlib
import importlib.util
import json
import os
import re
import shutil
import sys
import venv
from importlib.metadata import Distribution, distributions
from pathlib import Path
from urllib.parse import unquote

from shoal.environments.fields import WHEEL_SUFFIX, file_name
from shoal.environments.requirements import is_setting
from shoal.node import commands
from shoal.node.environment_cache import Deadline
from shoal.node.installing import WHEELS_VARIABLE, Choices, Installer, Resolution, on_node
from shoal.node.repacking import plain_wheel_name, wheel_name_of
from shoal.node.search_path import (
    links_to_node,
    node_folders,
    node_site_folders,
    site_in,
    yielding_to,
)


class Venv:
    """A new virtual environment, with its installer ready."""

    def __init__(self, installer: Installer, folder: str, deadline: Deadline) -> None:
        self.folder = folder
        self._installer = installer
        self._deadline = deadline
        self._python = self.python_in(folder)
        self._site = site_in(folder)
        venv.EnvBuilder(symlinks=True).create(folder)
        self._link_to_node([])
        self._command = self._find_installer()
        self._target = ["--python", self._python] if installer.tool == "uv" else []

    @staticmethod
    def python_in(folder: str) -> str:
        return os.path.join(folder, "bin", "python")

    def install(self, resolution: Resolution, wheels: Path) -> None:
        lines = self._lines_of(resolution, wheels)
        # pip would take the node's for such a wheel, if only their versions were the same.
        own = [each for each in lines if " @ " in each and on_node(re.split(r"[\[ ]", each)[0])]
        if own and self._installer.tool == "pip":
            self.install_alone([*(each for each in lines if is_setting(each)), *own], cached=True)
        versions = [f"{name}=={version}" for name, version in resolution.choices.versions.items()]
        self._install(lines, [*resolution.constraints, *versions])
        if self._installer.checks:
            self._run([*self._command, "check", *self._target])
        self._link_to_node(yielding_to(resolution.left_to_node(), node_folders()))

    def install_alone(self, lines: list[str], cached: bool) -> list[Distribution]:
        """Without what they require. Returns what is new. A cache may hold a URL's old content."""
        options = ["--no-deps"] * ("--no-deps" not in self._installer.options)
        if self._installer.tool == "pip":
            options += ["--ignore-installed", *["--no-cache-dir"] * (not cached)]
        before = self._installed()
        # uv's holds a folder's old build too.
        self._install(lines, [], *options, UV_NO_CACHE="1")
        return [each for name, each in self._installed().items() if name not in before]

    def choose(self, resolution: Resolution, wheels: Path) -> Choices:
        """What installing it would take. It may install it to find out."""
        lines = self._lines_of(resolution, wheels)
        if self._can_report():
            report = Path(self.folder, "report.json")
            self._install(lines, resolution.constraints, "--dry-run", "--report", str(report))
            items = [
                each for each in json.loads(report.read_bytes())["install"] if not each["is_direct"]
            ]
            versions = {each["metadata"]["name"]: each["metadata"]["version"] for each in items}
            files = [file_name(unquote(each["download_info"]["url"])) for each in items]
            names = [plain_wheel_name(each) for each in files if each.endswith(WHEEL_SUFFIX)]
            marks = [str(each["download_info"].get("archive_info")) for each in items]
        else:
            before = self._installed()
            self._install(lines, resolution.constraints)
            new = [
                each
                for name, each in self._installed().items()
                if name not in before
                and each.read_text("WHEEL")
                and not each.read_text("direct_url.json")
            ]
            versions, marks = {each.name: each.version for each in new}, list(map(_mark_of, new))
            names = list(map(wheel_name_of, new))
        return Choices(dict(sorted(versions.items())), sorted(names), sorted(marks))

    def _lines_of(self, resolution: Resolution, wheels: Path) -> list[str]:
        return [each.replace(WHEELS_VARIABLE, wheels.as_uri()) for each in resolution.lines]

    def _installed(self) -> dict[str, Distribution]:
        names = [
            name for name in os.listdir(self._site) if name.endswith(("dist-info", "egg-info"))
        ]
        return {name: Distribution.at(Path(self._site, name)) for name in names}

    def _can_report(self) -> bool:
        if self._installer.tool != "pip":
            return False
        pip = next(iter(distributions(name="pip", path=[self._site, *node_site_folders()])), None)
        return pip is not None and int(pip.version.partition(".")[0]) >= 23

    def _install(self, lines: list[str], constraints: list[str], *options: str, **env: str) -> None:
        command = [*self._command, "install", *self._target, *self._installer.options, *options]
        for flag, name, texts in ("-r", "requirements", lines), ("-c", "constraints", constraints):
            if texts or flag == "-r":
                text = self._installer.filled("\n".join(texts))
                Path(self.folder, f"{name}.txt").write_text(text, "utf-8", "surrogateescape")
                command += [flag, f"{self.folder}/{name}.txt"]
        self._run(command, **env)

    def _find_installer(self) -> list[str]:
        installer = self._installer
        if installer.tool == "pip":
            pip = self._pip()
            if installer.version:
                self._run([*pip, "install", f"pip{installer.version}"])
            return pip
        path = os.pathsep.join([os.path.dirname(sys.executable), installer.env.get("PATH", "")])
        if not installer.version and (found := shutil.which("uv", path=path)):
            return [found, "pip"]
        self._run([*self._pip(), "install", f"uv{installer.version}"])
        return [self._python, "-I", "-m", "uv", "pip"]

    def _pip(self) -> list[str]:
        if importlib.util.find_spec("pip") is None:
            self._run([self._python, "-I", "-m", "ensurepip"])
        return [self._python, "-I", "-m", "pip", "--disable-pip-version-check", "--no-input"]

    def _link_to_node(self, order: list[str]) -> None:
        lines = [f"import site, sys; {each}\n" for each in links_to_node(order)]
        Path(self._site, "~shoal-node.pth").write_text("".join(lines))

    def _run(self, command: list[str], **more: str) -> None:
        installer = self._installer
        with commands.with_cache(installer.tool, installer.env | more, self.folder) as env:
            commands.run(installer.tool, command, installer.cwd, env, self._deadline)


def _mark_of(installed: Distribution) -> str:
    """Commands and an installer's own notes tell of the folder that it was installed in."""
    files = (each for each in installed.files or () if each.hash and each.parts[0] != "..")
    hashes = [
        f"{each} {each.hash.value}"
        for each in files
        if each.hash and not each.name.startswith("uv_")
    ]
    return hashlib.sha256(repr(sorted(hashes)).encode()).hexdigest()
