"""Virtual environments, filled by pip or uv, that lie on top of the node's own packages."""

from __future__ import annotations

import hashlib
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import venv
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from shoal.node.environment_cache import Deadline
from shoal.node.repacking import plain_name, plain_wheel_name, wheel_name_of
from shoal.node.search_path import node_folders, node_site_folders, yielding_to
from shoal.runtime_env.fields import INSTALL_OPTIONS, WHEEL_SUFFIX, file_name
from shoal.runtime_env.requirements import is_setting, lines_of_text
from shoal.wire.credentials import TOKEN_VARIABLE

WHEELS_VARIABLE = "${SHOAL_WHEELS}"  # in a resolved line, the URL of the folder of its wheels

_WORKING_DIR_VARIABLES = ("${SHOAL_WORKING_DIR}", "${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}")
_OUTPUT_TAIL_BYTES = 8000
# Runs a command, and kills it with all that it started if standard input closes first, as it does
# when the node dies in any way.
_TIED = """
exec 3<&0
"$@" </dev/null 3<&- & command=$!
(read _ <&3; kill -9 0) & watcher=$!
wait $command; status=$?
kill $watcher; wait $watcher 2>/dev/null
exit $status
"""


class Choices(Struct, frozen=True):
    """What an installer would take from indexes and folders of links."""

    versions: dict[str, str] = {}
    wheels: list[str] = []  # the plain names of those that come as wheels
    marks: list[str] = []  # they differ if the files of those versions do


class Resolution(Struct, frozen=True):
    """Requirements that give the same on any node, at any time."""

    lines: list[str]
    constraints: list[str]
    wheel_digests: list[str]
    is_live: bool  # unless this is so: a line is editable, or otherwise left to the installer
    choices: Choices = Choices()

    def left_to_node(self) -> list[str]:
        """The modules of what was asked for and needs no installing, as the node's site has it."""
        asked = {
            plain_name(re.split(r"[^\w.-]", each)[0]) for each in self.lines if "@" not in each
        }
        asked -= set(map(plain_name, self.choices.versions))
        found = (each for name in filter(None, asked) for each in _on_node(name)[:1])
        tops = {file.parts[0].removesuffix(".py") for each in found for file in each.files or ()}
        return sorted(filter(str.isidentifier, tops))


class Installer:
    """pip or uv, as one environment asks for it. `config` is the full form of the field `tool`."""

    def __init__(
        self, tool: str, config: dict[str, Any], env_vars: dict[str, str], working_dir: str
    ) -> None:
        self._config = config
        self._working_dir = working_dir
        self.tool = tool
        self.lines = lines_of_text(self.filled("\n".join(config["packages"])))
        self.constraints = lines_of_text("\n".join(config.get("constraints", [])))
        self.options = list(map(self.filled, config.get(INSTALL_OPTIONS[tool], [])))
        self.version: str = config.get(f"{tool}_version", "")
        self.checks: bool = config.get(f"{tool}_check", False)
        self.cwd = working_dir or os.getcwd()
        self.own_variables = env_vars
        self.env = {**os.environ, **env_vars}
        for name in (TOKEN_VARIABLE, "PYTHONPATH"):
            self.env.pop(name, None)

    def filled(self, text: str) -> str:
        for name in _WORKING_DIR_VARIABLES:
            text = text.replace(name, self._working_dir or ".")
        return text

    def portable(self, text: str) -> str:
        """The working directory is another folder for each job, and on each machine."""
        return (
            text.replace(self._working_dir, _WORKING_DIR_VARIABLES[0])
            if self._working_dir
            else text
        )

    def expand(self, text: str) -> str:
        """As the installer will. Lines keep their variables, whose values may be secret."""
        return re.sub(
            r"\$\{(\w+)\}", lambda match: self.env.get(match[1], match[0]), self.filled(text)
        )

    def variables(self, text: str = "") -> dict[str, str]:
        """Those that steer installers, and those that `text` names."""
        return _steering(self.env, text)

    def request(self, wanted: dict[str, Any]) -> object:
        """What the environment `wanted` asks of it, in terms that are the same on every node."""
        text = " ".join([*self.lines, *self.options])
        variables = _steering(wanted.get("env_vars", {}), text)
        words = re.split(r"file:|[\s=\[;]", self.expand(" ".join([text, *variables.values()])))
        words += [word[2:] for word in words if re.match(r"-[rcef]", word)]
        needs_working_dir = self.cwd in text or any(
            word and not os.path.isabs(word) and os.path.exists(f"{self.cwd}/{word}")
            for word in words
        )
        working_dir = wanted.get("working_dir") if needs_working_dir else None
        return self.tool, self._config, variables, working_dir

    def identity(self, resolution: Resolution) -> object:
        """All that decides what an installation of it holds, on this machine."""
        options = list(map(self.portable, self.options))
        variables = self.variables(" ".join([*resolution.lines, *resolution.constraints, *options]))
        sites = [(each, os.stat(each).st_mtime_ns) for each in node_site_folders()]
        how = self.tool, options, self.version, self.checks, variables
        return sys.executable, sys.version, sites, node_folders(), how, resolution


class Venv:
    """A new virtual environment, with its installer ready."""

    def __init__(self, installer: Installer, folder: str, deadline: Deadline) -> None:
        self.folder = folder
        self._installer = installer
        self._deadline = deadline
        self._python = self.python_in(folder)
        self._site = "{}/lib/python{}.{}/site-packages".format(folder, *sys.version_info)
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
        own = [each for each in lines if " @ " in each and _on_node(re.split(r"[\[ ]", each)[0])]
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
        """The folders of `order` go last, so that not even the node's PYTHONPATH hides a pin."""
        ranks = {folder: rank for rank, folder in enumerate(order, 1)}
        # `addsitedir` follows their .pth files too, so editable installs are found.
        lines = [f"import site; site.addsitedir({each!a})" for each in node_site_folders()]
        lines.append(f"import sys; sys.path.sort(key=lambda each: {ranks!a}.get(each, 0))")
        Path(self._site, "~shoal-node.pth").write_text("\n".join(lines) + "\n")

    def _run(self, command: list[str], **env: str) -> None:
        tool = self._installer.tool
        with tempfile.TemporaryFile() as output:
            with subprocess.Popen(
                ["/bin/sh", "-c", _TIED, "shoal-installer", *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=self._installer.cwd,
                env=self._installer.env | env,
                start_new_session=True,
            ) as process:
                try:
                    status = _wait(process, self._deadline)
                    problem = f"{tool} failed with status {status}." if status else ""
                except TimeoutError as error:
                    problem = f"{tool} was stopped, since {error}"
            if problem:
                output.seek(max(output.seek(0, os.SEEK_END) - _OUTPUT_TAIL_BYTES, 0))
                said = output.read().decode(errors="replace").strip()
                raise ValueError(f"{problem} Its output:\n{said}")


def _wait(process: subprocess.Popen[bytes], deadline: Deadline) -> int:
    while True:
        try:
            return process.wait(deadline.left_s(60))
        except subprocess.TimeoutExpired:
            continue


def _steering(variables: dict[str, str], text: str) -> dict[str, str]:
    return {
        name: value
        for name, value in sorted(variables.items())
        if name.startswith(("PIP_", "UV_")) or f"${{{name}}}" in text
    }


def _on_node(name: str) -> list[Distribution]:
    return list(distributions(name=name, path=node_site_folders()))


def _mark_of(installed: Distribution) -> str:
    """Commands and an installer's own notes tell of the folder that it was installed in."""
    files = (each for each in installed.files or () if each.hash and each.parts[0] != "..")
    hashes = [
        f"{each} {each.hash.value}"
        for each in files
        if each.hash and not each.name.startswith("uv_")
    ]
    return hashlib.sha256(repr(sorted(hashes)).encode()).hexdigest()
