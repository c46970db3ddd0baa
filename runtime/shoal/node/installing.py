"""What an environment asks of pip or uv, and what that comes to once it is resolved."""

from __future__ import annotations

import os
import re
import sys
from importlib.metadata import Distribution, distributions
from typing import Any

from msgspec import Struct

from shoal.environments.fields import INSTALL_OPTIONS
from shoal.environments.requirements import lines_of_text
from shoal.model.version import RAY_VERSION
from shoal.node.repacking import plain_name
from shoal.node.search_path import node_folders, node_site_folders
from shoal.wire.credentials import TOKEN_VARIABLES

WHEELS_VARIABLE = "${SHOAL_WHEELS}"  # in a resolved line, the URL of the folder of its wheels

_WORKING_DIR_VARIABLES = ("${SHOAL_WORKING_DIR}", "${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}")
_RAY = re.compile(r"ray(?![\w.-])", re.IGNORECASE)
_ANY_RAY = re.compile(r"ray\s*(\[.*\])?\s*(>=\s*[\d.]+)?", re.IGNORECASE)
_RAY_S_LIBRARY = re.compile(r"\b(air|all|data|rllib|serve|train|tune)\b")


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
        found = (each for name in filter(None, asked) for each in on_node(name)[:1])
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
        self.constraints += _supported_ray([*self.lines, *self.constraints])
        self.options = list(map(self.filled, config.get(INSTALL_OPTIONS[tool], [])))
        self.version: str = config.get(f"{tool}_version", "")
        self.checks: bool = config.get(f"{tool}_check", False)
        self.cwd = working_dir or os.getcwd()
        self.own_variables = env_vars
        self.env = {**os.environ, **env_vars}
        for name in (*TOKEN_VARIABLES, "PYTHONPATH"):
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


def _supported_ray(lines: list[str]) -> list[str]:
    """`ray[serve]` means the release whose libraries run here, and not the newest."""
    asked = list(filter(_RAY.match, lines))
    is_open = all(map(_ANY_RAY.fullmatch, asked)) and any(map(_RAY_S_LIBRARY.search, asked))
    has_wheel = sys.version_info >= (3, 11)
    return [f"ray~={RAY_VERSION}"] if is_open and has_wheel else []


def _steering(variables: dict[str, str], text: str) -> dict[str, str]:
    return {
        name: value
        for name, value in sorted(variables.items())
        if name.startswith(("PIP_", "UV_")) or f"${{{name}}}" in text
    }


def on_node(name: str) -> list[Distribution]:
    return list(distributions(name=name, path=node_site_folders()))
