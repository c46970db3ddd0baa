"""Conda environments, made and activated by micromamba.

A worker runs the environment's own Python. Shoal, and the node's other packages, lie behind the
environment's: a user site that belongs to the job adds them, so nothing is written into one that
exists already.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from shoal.environments.conda import Description
from shoal.environments.fields import ARCHIVE_SUFFIXES, WHEEL_SUFFIX
from shoal.environments.requirements import is_setting, linked_places, names_shoal
from shoal.node import commands
from shoal.node.environment_cache import Deadline
from shoal.node.installing import Installer
from shoal.node.search_path import Installed, links_to_node, node_folders, site_in

_PYTHON = "{}.{}".format(*sys.version_info)
_PYTHON_PIN = re.compile(r"(?:.*::)?python(?:\s*==?\s*|\s+)(\d+\.\d+)[^|]*")
_OF_THE_SHELL = ("_", "SHLVL", "PWD", "OLDPWD", "PS1", "XDG_CACHE_HOME")


class Conda:
    """`pip` has the variables and the folder for both installers, and may have no lines."""

    def __init__(self, pip: Installer, deadline: Deadline) -> None:
        self._pip = pip
        self._deadline = deadline
        path = os.pathsep.join([pip.env.get("PATH", os.defpath), os.path.dirname(sys.executable)])
        named = pip.env.get("MAMBA_EXE") or "micromamba"
        found = shutil.which(named, path=path) or shutil.which("micromamba", path=path)
        if found is None:
            raise ValueError(
                "conda needs micromamba, which this node does not have. Put it on every node's "
                "PATH or name it in MAMBA_EXE, or use pip or uv."
            )
        self._micromamba = found

    def identity(self, wanted: Description) -> object:
        """All that is asked of the installers."""
        pip = self._pip
        steering = {k: v for k, v in pip.env.items() if k.startswith(("CONDA", "MAMBA"))}
        lines = [*pip.lines, *pip.constraints]
        variables = sorted(steering.items()), pip.variables(" ".join(lines))
        return "conda", _PYTHON, wanted.channels, wanted.packages, lines, variables

    def reads_files(self) -> bool:
        """Whether pip is given a path or a URL, which may hold something else for the next job."""
        return any(
            bool(linked_places(line))
            if is_setting(line)
            else line.startswith(("-", "."))
            or "/" in line
            or line.endswith((WHEEL_SUFFIX, *ARCHIVE_SUFFIXES))
            for line in self._pip.lines
        )

    def create(self, wanted: Description, folder: str) -> None:
        for package in wanted.packages:
            if (pin := _PYTHON_PIN.fullmatch(package.strip())) and pin[1] != _PYTHON:
                raise _other_python(f"conda asks for {package}")
        packages = [*wanted.packages, f"python={_PYTHON}.*", *["pip"] * bool(self._pip.lines)]
        file, prefix = Path(folder, "environment.yml"), self.prefix_in(folder)
        file.write_text(json.dumps({"channels": wanted.channels or [], "dependencies": packages}))
        # Not links, through which a task could change micromamba's own copy of a package.
        create = ["create", "--yes", "--always-copy", "-p", prefix, "-f", str(file)]
        with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
            env = dict(self._pip.env)
            root = env.get("MAMBA_ROOT_PREFIX") or f"{commands.home_in(env)}/.local/share/mamba"
            if not commands.can_write_in(root):
                env["MAMBA_ROOT_PREFIX"] = scratch
            self._run(f"micromamba, given the cluster's Python {_PYTHON},", create, env, folder)
        _check_python(prefix)
        self._install_with_pip(prefix, folder)

    @staticmethod
    def prefix_in(folder: str) -> str:
        return f"{folder}/shoal-runtime-env"

    def _install_with_pip(self, prefix: str, folder: str) -> None:
        pip = self._pip
        if not (lines := [each for each in pip.lines if not names_shoal(each)]):
            return
        command = ["run", "-p", prefix, f"{prefix}/bin/python", "-I", "-m", "pip", "install"]
        command += ["--disable-pip-version-check", "--no-input"]
        for flag, name, texts in ("-r", "requirements", lines), ("-c", "limits", pip.constraints):
            Path(folder, f"{name}.txt").write_text("\n".join(texts), "utf-8", "surrogateescape")
            command += [flag, f"{folder}/{name}.txt"]
        self._run("pip", command, pip.env, folder)

    def find(self, name: str, folder: str) -> str:
        """The prefix of an existing environment. `folder` is for scratch."""
        if "/" in name:
            if not os.path.isdir(f"{(prefix := os.path.expanduser(name))}/conda-meta"):
                raise ValueError(f"This node has no conda environment at {prefix}.")
            return os.path.normpath(prefix)
        script = '"$0" env list --json > "$1"'
        listing = Path(folder, "environments.json")
        with commands.with_cache("mamba", self._pip.env, folder) as env:
            command = ["/bin/sh", "-c", script, self._micromamba, str(listing)]
            commands.run("micromamba", command, self._pip.cwd, env, self._deadline)
        prefixes: list[str] = json.loads(listing.read_bytes())["envs"]
        names = {_name_of(each): each for each in reversed(prefixes) if _has_python(each)}
        if name not in names:
            raise ValueError(
                f"This node has no conda environment with Python named {name!r}. It has: "
                f"{', '.join(sorted(names)) or 'none'}. Give a path for one that micromamba does "
                "not list."
            )
        return names[name]

    def activate(self, prefix: str, folder: str) -> None:
        """Fills `folder`, for `activated`."""
        _check_python(prefix)
        dump = Path(folder, "environ")
        command = ["run", "-p", prefix, "/bin/sh", "-c", 'env -0 > "$0"', str(dump)]
        dump.touch(0o600)
        self._run("micromamba", command, self._pip.env, folder)
        pairs = (os.fsdecode(each).partition("=") for each in dump.read_bytes().split(b"\0"))
        changed = {
            name: value
            for name, _, value in pairs
            if name and name not in _OF_THE_SHELL and value != self._pip.env.get(name)
        }
        dump.unlink()
        Path(folder, "activation").write_text(json.dumps([prefix, changed]))
        # A user site comes before the environment's own, and other Pythons would read it too.
        lines = [f"site.addsitedir({site_in(prefix)!a})", *links_to_node(node_folders())]
        is_it = f"os.path.realpath(sys.prefix) == {os.path.realpath(prefix)!a}"
        os.makedirs(site_in(folder))
        Path(site_in(folder), "shoal-node.pth").write_text(
            "".join(f"import os, site, sys; {is_it} and {each}\n" for each in lines)
        )

    @staticmethod
    def activated(folder: str) -> Installed:
        prefix, variables = json.loads(Path(folder, "activation").read_bytes())
        variables |= {"PYTHONUSERBASE": folder, "PYTHONNOUSERSITE": "", "VIRTUAL_ENV": ""}
        return Installed(variables, f"{prefix}/bin/python", ())

    def _run(self, tool: str, arguments: list[str], env: dict[str, str], folder: str) -> None:
        with commands.with_cache("mamba", env, folder) as variables:
            command = [self._micromamba, *arguments]
            commands.run(tool, command, self._pip.cwd, variables, self._deadline)


def _name_of(prefix: str) -> str:
    is_base = os.path.isdir(f"{prefix}/condabin") or os.path.isdir(f"{prefix}/envs")
    return "base" if is_base else os.path.basename(prefix)


def _has_python(prefix: str) -> bool:
    return os.path.exists(f"{prefix}/bin/python")


def _check_python(prefix: str) -> None:
    found = {each.resolve().parent.name for each in Path(prefix).glob("lib/python*/os.py")}
    if f"python{_PYTHON}" not in found:
        has = ", ".join(sorted(found)) or "no Python"
        raise _other_python(f"The conda environment {prefix} has {has}")


def _other_python(problem: str) -> ValueError:
    return ValueError(
        f"{problem}, but all the processes of a cluster must share its Python, which is {_PYTHON}."
    )
