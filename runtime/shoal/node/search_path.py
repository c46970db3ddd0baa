"""Where a worker looks for modules. What a job was given comes before what merely lies about.

1. `py_modules` and `working_dir`
2. the `PYTHONPATH` of `env_vars`, from the worker's folder
3. the folder of the driver's script, as in Python itself
4. with `pip`, `uv` or `conda`: the standard library, and what they installed
5. the driver's other folders
6. the node's own

A folder of the driver's that lies in its working directory is looked for in the job's copy first.
"""

from __future__ import annotations

import os
import site
import sys
from collections.abc import Collection, Iterable
from typing import NamedTuple

from shoal.model.os_text import unescape
from shoal.model.specs import JobSpec
from shoal.node.spawning import Environment


class Installed(NamedTuple):
    """A virtual or a conda environment that is ready."""

    variables: dict[str, str]  # those that activate it
    python: str
    left_to_node: Collection[str]  # modules that were asked for, and that the node's site has


def arrange(
    job: JobSpec,
    env_vars: dict[str, str],
    modules: Iterable[str] = (),
    working_dir: str = "",
    packages: Installed | None = None,
) -> Environment:
    variables, cwd = dict(env_vars), working_dir or unescape(job.cwd)
    given, named = [*modules, *filter(None, [working_dir])], []
    if variables.get("PYTHONPATH"):
        start = cwd if os.path.isdir(cwd) else ""  # the driver's need not exist on this node
        entries = variables["PYTHONPATH"].split(os.pathsep)
        named = [os.path.abspath(os.path.join(start, each)) for each in entries]
        variables["PYTHONPATH"] = os.pathsep.join(named)
    if given:
        _prepend(variables, "PYTHONPATH", given)  # for the programs that a task starts
    first = _in_copy_too(job.first_path, job, working_dir)
    others = _in_copy_too(job.sys_path, job, working_dir)
    if packages is None:
        return Environment(variables, [*given, *named, *first, *others], cwd)
    variables.update(packages.variables)
    _prepend(variables, "PATH", [os.path.dirname(packages.python)])
    own = node_folders()
    ahead = [*given, *(each for each in named if each not in own), *first]
    behind = yielding_to(packages.left_to_node, [*others, *own])
    return Environment(variables, ahead, cwd, packages.python, behind)


def node_site_folders() -> list[str]:
    folders = {*site.getsitepackages(), site.getusersitepackages()}
    return [each for each in sys.path if each in folders]


def node_folders() -> list[str]:
    """Its `PYTHONPATH`, its site, and what the site's `.pth` files add."""
    named = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    start = min(map(sys.path.index, node_site_folders()), default=len(sys.path))
    return list(dict.fromkeys([*map(os.path.abspath, named), *sys.path[start:]]))


def site_in(prefix: str) -> str:
    return "{}/lib/python{}.{}/site-packages".format(prefix, *sys.version_info)


def links_to_node(order: list[str]) -> list[str]:
    """Expressions for a `.pth` file, which add the node's packages behind an environment's.

    The folders of `order` go last, so that not even the node's PYTHONPATH hides a pin.
    """
    ranks = {folder: rank for rank, folder in enumerate(order, 1)}
    # `addsitedir` follows their .pth files too, so editable installs are found.
    sites = [f"site.addsitedir({each!a})" for each in node_site_folders()]
    return [*sites, f"sys.path.sort(key=lambda each: {ranks!a}.get(each, 0))"]


def yielding_to(modules: Collection[str], folders: list[str]) -> list[str]:
    """Those that would hide one of the site's `modules` come last."""
    sites = node_site_folders()

    def hides(folder: str) -> bool:
        paths = (f"{folder}/{name}{end}" for name in modules for end in (".py", "/__init__.py"))
        return folder not in sites and any(map(os.path.exists, paths))

    return sorted(dict.fromkeys(folders), key=hides)


def _in_copy_too(escaped: list[str], job: JobSpec, copy: str) -> list[str]:
    folders = list(map(unescape, escaped))
    if not (copy and job.working_dir):
        return folders
    original, found = unescape(job.working_dir), []
    for folder in folders:
        if f"{folder}/".startswith(f"{original}/"):
            found.append(copy + folder.removeprefix(original))
        found.append(folder)
    return found


def _prepend(variables: dict[str, str], name: str, folders: list[str]) -> None:
    rest = variables.get(name, os.environ.get(name, ""))
    variables[name] = os.pathsep.join(filter(None, [*folders, rest]))
