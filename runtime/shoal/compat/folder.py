"""A folder that gives the alias to every process that has it on PYTHONPATH and PATH."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from shoal.compat.alias import STARTUP_FOLDER

_MARK = "shoal.compat"
_PACKAGE = f'''"""Written by {_MARK}: here, `ray` is Shoal."""

from shoal.compat import install_alias as _install_alias

__shoal_alias__ = True
_install_alias()
'''


def write_folder(folder: Path) -> None:
    """Refuses to replace anything that it did not write, such as a real Ray."""
    files = {
        folder / "ray/__init__.py": (_PACKAGE, 0o644),
        folder / "bin/ray": (_script("shoal.cli"), 0o755),
        folder / "bin/serve": (_script("shoal.compat.serve_command"), 0o755),
        folder / "sitecustomize.py": (Path(STARTUP_FOLDER, "sitecustomize.py").read_text(), 0o644),
    }
    for path in files:
        if path.exists() and _MARK.encode() not in path.read_bytes():
            raise FileExistsError(f"{path} is not Shoal's alias. Choose another folder.")
    for path, (text, mode) in files.items():
        if not path.exists() or path.read_text() != text:
            _replace(path, text, mode)
    # An earlier release wrote this, and pip would take it for Ray's wheel.
    for path in folder.glob("ray-*.dist-info/METADATA"):
        with suppress(FileNotFoundError):  # another process is doing the same
            if f"\nSummary: {_MARK}\n".encode() in path.read_bytes():
                shutil.rmtree(path.parent)


def _script(module: str) -> str:
    command = f'exec {shlex.quote(sys.executable)} -m {module} "$@"'
    return f"#!/bin/sh\n# Written by {_MARK}.\n{command}\n"


def _replace(path: Path, text: str, mode: int) -> None:
    """In one step, since another process may be reading it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        file.write(text)
    os.chmod(file.name, mode)
    os.replace(file.name, path)
