"""Making a wheel of an installed distribution, so that one build serves every node.

Neither installer can be asked to keep the wheel that it builds, and `pip wheel` takes other options
than an installation does.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import os
import re
import zipfile
from collections.abc import Collection, Iterator
from email import message_from_string
from importlib.metadata import Distribution
from pathlib import Path

# What tells of one installation, and not of the distribution.
_INSTALLER_S_FILES = re.compile(
    r"[^/]*\.dist-info/(RECORD|INSTALLER|REQUESTED|direct_url\.json|uv_\w+\.json)"
    r"|(.*/)?__pycache__/.*"
)
_NEEDS_URL = re.compile(rb"^(Requires-Dist: *([\w.-]+) *(?:\[.*?\])?) *@ *\S+", re.MULTILINE)


def plain_name(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def plain_wheel_name(file_name: str) -> str:
    """Of the ways to spell a wheel's name, the one that its content alone gives."""
    name, version, *tags = file_name.lower().removesuffix(".whl").split("-")
    parts = (".".join(sorted(set(each.split(".")))) for each in tags[-3:])
    return "-".join([plain_name(name), version, *parts]) + ".whl"


def wheel_name_of(installed: Distribution) -> str:
    tags = message_from_string(installed.read_text("WHEEL") or "").get_all("Tag") or []
    parts = map(".".join, zip(*(tag.split("-") for tag in tags), strict=True))
    version = installed.version.replace("-", "_")
    return plain_wheel_name("-".join([plain_name(installed.name), version, *parts]))


def repack(installed: Distribution, venv: str, siblings: Collection[str], into: str) -> str:
    """Returns the file's name. `siblings` come as wheels too, and no longer from their URLs."""
    file_name = wheel_name_of(installed)
    name = "-".join(file_name.split("-")[:2])
    record = io.StringIO()
    rows = csv.writer(record)
    with zipfile.ZipFile(os.path.join(into, file_name), "w") as wheel:
        for member, path in sorted(_members(installed, venv, f"{name}.data")):
            content = path.read_bytes()
            if member.startswith(f"{name}.data/scripts/"):
                content = _without_interpreter(content, venv)
            elif re.fullmatch(r"[^/]*\.dist-info/METADATA", member):
                about, content = member.partition("/")[0], _without_urls(content, siblings)
            _add(wheel, member, content, os.access(path, os.X_OK))
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            rows.writerow([member, f"sha256={digest.decode()}", len(content)])
        rows.writerow([f"{about}/RECORD", "", ""])
        _add(wheel, f"{about}/RECORD", record.getvalue().encode())
    return file_name


def _add(archive: zipfile.ZipFile, name: str, content: bytes, runs: bool = False) -> None:
    """With no date, so that the archive's bytes depend only on its content."""
    info = zipfile.ZipInfo(name)
    info.external_attr = (0o100755 if runs else 0o100644) << 16
    archive.writestr(info, content, zipfile.ZIP_DEFLATED, compresslevel=1)


def _members(installed: Distribution, venv: str, data: str) -> Iterator[tuple[str, Path]]:
    commands = {each.name for each in installed.entry_points if each.group.endswith("_scripts")}
    for file in installed.files or ():
        path = Path(os.path.normpath(file.locate()))
        if _INSTALLER_S_FILES.fullmatch(str(file)):
            continue
        if file.parts[0] != "..":
            yield str(file), path
        elif path.parent != Path(venv, "bin"):
            yield f"{data}/data/{path.relative_to(venv)}", path
        elif path.name not in commands:
            yield f"{data}/scripts/{path.name}", path


def _without_interpreter(script: bytes, venv: str) -> bytes:
    """A path that is too long for the first line, or has a space, is started through the shell."""
    python = re.escape(os.fsencode(venv)) + b"/bin/python.*"
    return re.sub(
        rb"\A#!(%b|/bin/sh\n'''exec' .?%b\n' ''')" % (python, python), b"#!python", script
    )


def _without_urls(metadata: bytes, names: Collection[str]) -> bytes:
    return _NEEDS_URL.sub(
        lambda match: match[1] if plain_name(match[2].decode()) in names else match[0], metadata
    )
