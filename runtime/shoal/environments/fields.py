"""The fields of a runtime environment: checking each, and giving it its one full form."""

from __future__ import annotations

import os
import shlex
import warnings
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from shoal.environments import setup_hook

DEFAULT_SETUP_TIMEOUT_S = 600
INSTALLERS = ("pip", "uv", "conda")
PY_EXECUTABLE = "py_executable"
CHOOSE_PYTHON = (*INSTALLERS, PY_EXECUTABLE)  # an environment has at most one
INSTALL_OPTIONS = {"pip": "pip_install_options", "uv": "uv_pip_install_options"}
ARCHIVE_SUFFIXES = (".zip", ".tar.gz", ".tgz", ".tar.xz")
WHEEL_SUFFIX = ".whl"
# The head keeps these. Ray's submitters write the second.
STORED_SCHEMES = ("package", "gcs")
_DOWNLOADED_SCHEMES = ("https", "http", "file")
_RAY_BOOKKEEPING = ("_ray_commit", "_ray_release")


def normalize(env: object, read_files: bool = True) -> dict[str, Any]:
    """A checked copy, without the fields that are empty.

    `read_files` is for where the environment was written: elsewhere its paths mean other files.
    """
    if not isinstance(env, dict):
        raise TypeError(f"runtime_env must be a dict, not {type(env).__name__}.")
    fields = {}
    for name, value in env.items():
        if value is None or name in _RAY_BOOKKEEPING:
            continue
        if name not in _FIELDS:
            raise ValueError(
                f"The runtime_env field {name!r} is not supported. These are: {', '.join(_FIELDS)}."
            )
        if name in INSTALLERS and not read_files:
            if path := requirements_path(name, value):
                instead = "a list of packages, or ['-r FILE'] for a file in the working_dir"
                raise ValueError(
                    f"{name} names the file {path!r}, which the cluster cannot read. Give "
                    f"{'its content' if name == 'conda' else instead}."
                )
        if (value := _FIELDS[name](value)) or callable(value):
            fields[_plain(name)] = _plain(value)
    if len(tools := [name for name in CHOOSE_PYTHON if name in fields]) > 1:
        hint = " Give conda a pip section among its dependencies." * (tools[1] == "conda")
        raise ValueError(f"runtime_env can have {tools[0]} or {tools[1]}, not both.{hint}")
    return fields


def setup_timeout_s(fields: dict[str, Any]) -> int:
    """-1 is none."""
    return int(fields.get("config", {}).get("setup_timeout_seconds", DEFAULT_SETUP_TIMEOUT_S))


def is_uri(location: object) -> bool:
    return isinstance(location, str) and "://" in location


def names_files(env: dict[str, Any]) -> bool:
    """Whether it names any on this machine, which a node cannot be left to read."""
    locations = [env.get("working_dir"), *(env.get("py_modules") or ())]
    return any(each and not is_uri(each) for each in locations) or any(
        requirements_path(tool, env.get(tool)) for tool in INSTALLERS
    )


def requirements_path(tool: str, value: object) -> str:
    """The file that an installer's field names in place of its packages, if any."""
    packages = value.get("packages") if isinstance(value, dict) else value
    path: str = os.fspath(packages) if isinstance(packages, str | os.PathLike) else ""
    return path if tool != "conda" or path.lower().endswith((".yml", ".yaml")) else ""


def file_name(uri: str) -> str:
    return uri.partition("#")[0].partition("?")[0].rpartition("/")[2]


def _plain(value: Any) -> Any:
    """A subclass of str, such as numpy's, cannot be written as JSON."""
    if isinstance(value, dict):
        return {_plain(name): _plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return str.__str__(value) if isinstance(value, str) else value


def _variables(variables: object) -> dict[str, str]:
    if not isinstance(variables, dict):
        raise TypeError(f"env_vars must be a dict, not {type(variables).__name__}.")
    for name, value in variables.items():
        if not isinstance(name, str) or not isinstance(value, str):
            raise TypeError(f"env_vars must map strings to strings, not {name!r} to {value!r}.")
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"env_vars cannot set {name!r} to {value!r}.")
    return dict(variables)


def _location(field: str, suffixes: tuple[str, ...], value: object) -> str:
    location = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(location, str):
        raise TypeError(f"{field} takes a path or a URI, not {type(value).__name__}.")
    if is_uri(location):
        if (scheme := location.partition("://")[0]) not in STORED_SCHEMES + _DOWNLOADED_SCHEMES:
            raise ValueError(
                f"{field} cannot be fetched from {scheme}://. Give a local path, or an https:// "
                "address, which may be a signed one."
            )
        if not file_name(location).endswith(suffixes):
            raise ValueError(f"A URI in {field} must end in one of {', '.join(suffixes)}.")
    return location


def _modules(modules: object) -> list[str | ModuleType]:
    if not isinstance(modules, list | tuple):
        raise TypeError(f"py_modules must be a list, not {type(modules).__name__}.")
    suffixes = (*ARCHIVE_SUFFIXES, WHEEL_SUFFIX)
    if "" in modules:
        raise ValueError("py_modules holds an empty path.")
    return [
        each if isinstance(each, ModuleType) else _location("py_modules", suffixes, each)
        for each in modules
    ]


def _strings(field: str, values: object) -> list[str]:
    if not isinstance(values, list | tuple) or not all(isinstance(v, str) for v in values):
        raise TypeError(f"{field} must be a list of strings, not {values!r}.")
    return list(values)


def _installer(tool: str, value: object) -> dict[str, Any] | None:
    given = dict(value) if isinstance(value, dict) else {"packages": value}
    check, version, options = f"{tool}_check", f"{tool}_version", INSTALL_OPTIONS[tool]
    known = ("packages", "constraints", check, version, options)
    for name in given:
        if name not in known:
            raise ValueError(f"{tool} has no field {name!r}. There are: {', '.join(known)}.")
    if "packages" not in given:
        raise ValueError(f"{tool} needs the field 'packages'.")
    given = {check: False} | {name: each for name, each in given.items() if each is not None}
    packages = given.get("packages")
    constraints = _strings(f"{tool}'s constraints", given.pop("constraints", []))
    if isinstance(packages, str | os.PathLike):
        packages, included = _read_requirements(tool, os.fspath(packages))
        constraints += included
    given["packages"] = _strings(f"{tool}'s packages", packages)
    if constraints:
        given["constraints"] = constraints
    if not isinstance(given[check], bool):
        raise TypeError(f"{check} must be True or False, not {given[check]!r}.")
    if not isinstance(given.get(version, ""), str):
        raise TypeError(f"{version} must be a string such as '==1.2', not {given[version]!r}.")
    if options in given:
        given[options] = _strings(options, given[options])
    return given if given["packages"] else None


def _read_requirements(tool: str, path: str) -> tuple[list[str], list[str]]:
    """With the files that it includes. One that is not here may be the node's."""
    from pathlib import Path

    from shoal.environments.requirements import flatten, lines_of_file, read_if_here

    try:
        lines = lines_of_file(Path(path).expanduser().read_bytes(), path)
        folder = os.path.dirname(os.path.expanduser(path))
        return flatten(lines, folder, read_if_here, on_node=False)
    except OSError as error:
        raise ValueError(
            f"{tool} takes a list of packages or a requirements file, and {error.filename!r} "
            f"cannot be read: {error.strerror}."
        ) from None


def _conda(value: object) -> object:
    from shoal.environments import conda

    if isinstance(value, dict):
        return value and conda.full_form(_plain(value))
    if not isinstance(value, str | os.PathLike):
        raise TypeError(
            "conda must be a dict, a YAML file's path, or an environment's name or path, not "
            f"{type(value).__name__}."
        )
    path = requirements_path("conda", value)
    return conda.from_file(path) if path else conda.existing(os.fspath(value))


def _command(value: object) -> str:
    command = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(command, str):
        raise TypeError(f"py_executable must be a command such as 'uv run', not {value!r}.")
    if "\0" in command:
        raise ValueError("py_executable cannot hold a NUL character.")
    return shlex.quote(command) if isinstance(value, os.PathLike) else command.strip()


def _config(config: object) -> dict[str, Any]:
    if not isinstance(config, dict):
        raise TypeError(f"config must be a dict, not {type(config).__name__}.")
    for name, value in config.items():
        if name not in ("setup_timeout_seconds", "eager_install", "log_files"):
            raise ValueError(f"config has no field {name!r}. There is: setup_timeout_seconds.")
        if value and name != "setup_timeout_seconds":
            warnings.warn(f"The runtime_env config {name} has no effect in Shoal.", stacklevel=4)
    if (timeout_s := config.get("setup_timeout_seconds")) is None:
        return {}
    if isinstance(timeout_s, bool) or not isinstance(timeout_s, int):
        raise TypeError(f"setup_timeout_seconds must be a whole number, not {timeout_s!r}.")
    if timeout_s <= 0 and timeout_s != -1:
        raise ValueError(f"setup_timeout_seconds must be above 0, or -1 for none, not {timeout_s}.")
    return {"setup_timeout_seconds": timeout_s}


_FIELDS: dict[str, Callable[[object], object]] = {
    "env_vars": _variables,
    "working_dir": partial(_location, "working_dir", ARCHIVE_SUFFIXES),
    "py_modules": _modules,
    "excludes": partial(_strings, "excludes"),
    "pip": partial(_installer, "pip"),
    "uv": partial(_installer, "uv"),
    "conda": _conda,
    PY_EXECUTABLE: _command,
    setup_hook.HOOK: setup_hook.check,
    "config": _config,
}
