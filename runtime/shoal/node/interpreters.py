"""The Python that a runtime environment's `py_executable` leads to. All of it blocks.

Workers are forked, so the command cannot start each of them. It runs once, with a probe for its
module, which tells of its Python, options, path and variables. The probe then stays for as long as
the environment is held, since `uv run --isolated` and its like remove what they made as they end.

Workers run in a virtual environment of that same Python, which holds only links: to the probe's
path, and behind that to the node's. So the user's is not written into, and need not have Shoal.
"""

from __future__ import annotations

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from shoal.node import commands
from shoal.node.environment_cache import Deadline
from shoal.node.search_path import Installed, links_to_node, node_folders, site_in

_POLL_S = 0.02
_LAST_WORDS_S = 10.0
_OUTPUT_TAIL_BYTES = 8000
_NOT_PASSED_ON = ("_", "OLDPWD", "PWD", "SHLVL", "PYTHONPATH")
_OWN_PACKAGE = Path(__file__).absolute().parents[1]
# Any Python 3 must get as far as to say which it is.
_PROBE = """
import sys
if not getattr(sys.flags, "safe_path", False):
    del sys.path[0]  # the current folder
import json, os
found = {"version": list(sys.version_info[:2]), "variables": dict(os.environ)}
import importlib.util, site, venv
folder = sys.argv[1]
venv.EnvBuilder(symlinks=True).create(folder + "/venv")
found["options"] = getattr(sys, "orig_argv", [])[1:-3]
found["path"] = [each for each in sys.path if each and each != folder]
found["sites"] = site.getsitepackages() + [site.getusersitepackages()]
found["has_shoal"] = importlib.util.find_spec("shoal") is not None
with open(folder + "/finding", "w") as file:
    json.dump(found, file)
os.rename(folder + "/finding", folder + "/found")
sys.stdin.read()
"""


def find_interpreter(
    command: str,
    env_vars: dict[str, str],
    cwd: str,
    own_folder: str,
    holds: ExitStack,
    deadline: Deadline,
) -> Installed:
    folder = tempfile.mkdtemp(dir=own_folder)
    # Left to itself, uv may choose a Python that the cluster cannot use.
    env = {"UV_PYTHON": sys.executable, **os.environ, **env_vars}
    env["PATH"] = os.pathsep.join([env.get("PATH", os.defpath), os.path.dirname(sys.executable)])
    env.pop("VIRTUAL_ENV", None)
    if not commands.can_write_in(env.get("XDG_CACHE_HOME") or f"{commands.home_in(env)}/.cache"):
        env["XDG_CACHE_HOME"] = f"{own_folder}/cache"
    found = _probe(command, env, cwd if os.path.isdir(cwd) else folder, folder, holds, deadline)
    _check(command, found)
    changed = {
        name: value
        for name, value in found["variables"].items()
        if value != env.get(name) and name not in _NOT_PASSED_ON
    }
    return Installed(changed, _link(f"{folder}/venv", found), ())


def _probe(
    command: str, env: dict[str, str], cwd: str, folder: str, holds: ExitStack, deadline: Deadline
) -> dict[str, Any]:
    # As a module, since uv would look for a script's project beside that script.
    Path(folder, "shoal_probe.py").write_text(_PROBE)
    env = env | {"PYTHONPATH": os.pathsep.join(filter(None, [folder, env.get("PYTHONPATH")]))}
    answer, log = Path(folder, "found"), Path(folder, "output")
    with log.open("wb") as output:
        process = subprocess.Popen(
            ["/bin/sh", "-c", f'{command} "$@"', "py_executable", "-m", "shoal_probe", folder],
            stdin=subprocess.PIPE, stdout=output, stderr=output, cwd=cwd, env=env,
            start_new_session=True,
        )  # fmt: skip
    holds.callback(_let_go, process)
    try:
        while (status := process.poll()) is None and not answer.exists():
            deadline.check()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_S)
        problem = f"ended with status {status}, and did not run the Python module given to it."
    except TimeoutError as error:
        os.killpg(process.pid, signal.SIGKILL)
        problem = f"was stopped, since {error}"
    if not answer.exists():
        said = log.read_bytes()[-_OUTPUT_TAIL_BYTES:].decode(errors="replace").strip()
        raise ValueError(f"py_executable {command!r} {problem} Its output:\n{said}")
    return dict(json.loads(answer.read_bytes()))


def _let_go(process: subprocess.Popen[bytes]) -> None:
    """The probe ends as its input closes, which it also does if the node dies."""

    def reap() -> None:
        try:
            process.wait(_LAST_WORDS_S)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    assert process.stdin is not None
    process.stdin.close()
    threading.Thread(target=reap, name="shoal-environment", daemon=True).start()


def _check(command: str, found: dict[str, Any]) -> None:
    if tuple(found["version"]) != sys.version_info[:2]:
        theirs, ours = ("{}.{}".format(*each) for each in (found["version"], sys.version_info))
        raise ValueError(
            f"py_executable {command!r} runs Python {theirs}, but all the processes of a cluster "
            f"must share its Python, which is {ours}."
        )
    options = iter(found["options"])
    for option in options:
        if option in ("-X", "-W"):
            next(options, None)
        elif not option.startswith(("-X", "-W")) and (option[:1] != "-" or set(option) & {*"cmS"}):
            raise ValueError(
                f"py_executable {command!r} gives Python {option!r}. It may choose a Python, and "
                "set options and variables, but workers are forked: they cannot run under another "
                "program, nor without `site`."
            )


def _link(venv: str, found: dict[str, Any]) -> str:
    """Returns what starts its Python."""
    lines = [
        f"site.addsitedir({each!a})"
        if each in found["sites"]
        else f"{each!a} in sys.path or sys.path.append({each!a})"
        for each in found["path"]
    ]
    lines += links_to_node(node_folders())
    Path(site_in(venv), "shoal-node.pth").write_text(
        "".join(f"import site, sys; {each}\n" for each in lines)
    )
    if found["has_shoal"]:  # workers must run the node's
        Path(site_in(venv), "shoal").symlink_to(_OWN_PACKAGE)
    python = f"{venv}/bin/python"
    if not found["options"]:
        return python
    starter = Path(venv, "bin", "python-with-options")
    starter.write_text(f'#!/bin/sh\nexec {shlex.join([python, *found["options"]])} "$@"\n')
    starter.chmod(0o700)
    return str(starter)
