"""Virtual environments, filled by pip or uv, that lie on top of the node's own packages."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import site
import subprocess
import sys
import tempfile
import venv
from collections.abc import Callable
from typing import Any

from shoal.node.environment_cache import Deadline
from shoal.runtime_env.fields import INSTALL_OPTIONS
from shoal.wire.credentials import TOKEN_VARIABLE

_WORKING_DIR_VARIABLES = ("SHOAL_WORKING_DIR", "RAY_RUNTIME_ENV_CREATE_WORKING_DIR")
_OUTPUT_TAIL_BYTES = 8000
_PROJECT_FILES = ("pyproject.toml", "setup.py")
# Workers must run the node's own Shoal, and uv would not see that it is there.
_SHOAL_ITSELF = re.compile(r"\s*shoal(?![\w./-])", re.IGNORECASE)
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


class Installation:
    """`config` is the full form of the field `tool`, which is pip or uv."""

    def __init__(
        self, tool: str, config: dict[str, Any], env_vars: dict[str, str], working_dir: str
    ) -> None:
        def filled(text: str) -> str:
            for name in _WORKING_DIR_VARIABLES:
                text = text.replace(f"${{{name}}}", working_dir or ".")
            return text

        self._tool = tool
        self._lines = [filled(each) for each in config["packages"] if not _SHOAL_ITSELF.match(each)]
        self._options = [filled(each) for each in config.get(INSTALL_OPTIONS[tool], [])]
        self._version = config.get(f"{tool}_version", "")
        self._check = config.get(f"{tool}_check", False)
        self._cwd = working_dir or os.getcwd()
        self._env = {**os.environ, **env_vars}
        for name in (TOKEN_VARIABLE, "PYTHONPATH"):
            self._env.pop(name, None)

    def identity(self, cluster_id: Callable[[], str]) -> object:
        """All that decides what gets installed, short of what an index holds today."""
        text = " ".join([*self._lines, *self._options])
        variables = sorted(
            (name, value)
            for name, value in self._env.items()
            if name.startswith(("PIP_", "UV_")) or f"${{{name}}}" in text
        )
        words = re.split(r"file://|[\s=\[]", " ".join([text, *(value for _, value in variables)]))
        paths = [os.path.join(self._cwd, word) for word in words if word]
        states = [
            (path, os.stat(path).st_mtime_ns)
            for path in [*_node_site_folders(), *paths]
            if os.path.exists(path)
        ]
        wanted = self._tool, self._lines, self._options, self._version, self._check
        # A branch or a source folder changes unseen, so each cluster installs it anew.
        may_change = any(re.search(r"^(?!--|-[if]).*://", each) for each in self._lines) or any(
            os.path.exists(f"{path}/{name}") for path in paths for name in _PROJECT_FILES
        )
        return sys.executable, sys.version, wanted, variables, states, may_change and cluster_id()

    def build(self, folder: str, deadline: Deadline) -> None:
        venv.EnvBuilder(symlinks=True).create(folder)
        python, version = python_of(folder), "{}.{}".format(*sys.version_info)
        # `addsitedir` follows their .pth files too, so editable installs are found.
        with open(f"{folder}/lib/python{version}/site-packages/~shoal-node.pth", "w") as file:
            for each in _node_site_folders():
                file.write(f"import site; site.addsitedir({each!a})\n")
        with open(requirements := f"{folder}/requirements.txt", "w", encoding="utf-8") as file:
            file.write("\n".join(self._lines_with_full_paths()) + "\n")
        if self._tool == "pip":
            command, target = self._pip(python, deadline), []
            if self._version:
                self._run([*command, "install", f"pip{self._version}"], deadline)
        else:
            command, target = [*self._uv(python, deadline), "pip"], ["--python", python]
        self._run([*command, "install", *target, *self._options, "-r", requirements], deadline)
        if self._check:
            self._run([*command, "check", *target], deadline)

    def _lines_with_full_paths(self) -> list[str]:
        """An installer would look for an included file beside ours, not in the working_dir."""
        include = re.compile(r"^(\s*(?:-[rc]|--requirement|--constraint)[\s=]+)(?!/|\$|\w+://)")
        return [include.sub(lambda match: f"{match[1]}{self._cwd}/", each) for each in self._lines]

    def _pip(self, python: str, deadline: Deadline) -> list[str]:
        if importlib.util.find_spec("pip") is None:
            self._run([python, "-I", "-m", "ensurepip"], deadline)
        return [python, "-I", "-m", "pip", "--disable-pip-version-check", "--no-input"]

    def _uv(self, python: str, deadline: Deadline) -> list[str]:
        path = os.pathsep.join([os.path.dirname(sys.executable), self._env.get("PATH", "")])
        if not self._version and (found := shutil.which("uv", path=path)):
            return [found]
        self._run([*self._pip(python, deadline), "install", f"uv{self._version}"], deadline)
        return [python, "-I", "-m", "uv"]

    def _run(self, command: list[str], deadline: Deadline) -> None:
        with tempfile.TemporaryFile() as output:
            with subprocess.Popen(
                ["/bin/sh", "-c", _TIED, "shoal-installer", *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=self._cwd,
                env=self._env,
                start_new_session=True,
            ) as process:
                try:
                    status = _wait(process, deadline)
                    problem = f"{self._tool} failed with status {status}." if status else ""
                except TimeoutError as error:
                    problem = f"{self._tool} was stopped, since {error}"
            if problem:
                output.seek(max(output.seek(0, os.SEEK_END) - _OUTPUT_TAIL_BYTES, 0))
                said = output.read().decode(errors="replace").strip()
                raise ValueError(f"{problem} Its output:\n{said}")


def python_of(folder: str) -> str:
    return os.path.join(folder, "bin", "python")


def _wait(process: subprocess.Popen[bytes], deadline: Deadline) -> int:
    while True:
        try:
            return process.wait(deadline.left_s(60))
        except subprocess.TimeoutExpired:
            continue


def _node_site_folders() -> list[str]:
    folders = {*site.getsitepackages(), site.getusersitepackages()}
    return [each for each in sys.path if each in folders]
