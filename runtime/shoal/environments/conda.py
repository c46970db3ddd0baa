"""The field `conda`: an existing environment's name or path, or what an `environment.yml` says.

In the full form of the latter, the `pip` section comes last and may have `constraints` beside it.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import msgspec

from shoal.environments.requirements import flatten, read_if_here


class PipSection(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    pip: list[str] | None
    constraints: list[str] = []


class Description(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    channels: list[str] | None = None
    dependencies: list[str | PipSection] | None = None
    variables: dict[str, str | int | float | bool] | None = None

    @property
    def packages(self) -> list[str]:
        return [each for each in self.dependencies or () if isinstance(each, str)]

    @property
    def pip(self) -> PipSection:
        sections = [each for each in self.dependencies or () if isinstance(each, PipSection)]
        return PipSection(
            [line for each in sections for line in each.pip or ()],
            [line for each in sections for line in each.constraints],
        )


def from_file(path: str) -> dict[str, Any]:
    """With the files that its `pip` section includes, which lie beside it."""
    from shoal.model.yaml_text import read_yaml

    file = Path(path).expanduser()
    try:
        return full_form(read_yaml(file.read_bytes()), str(file.parent))
    except OSError as error:
        raise ValueError(
            f"conda names the file {error.filename!r}, which cannot be read: {error.strerror}."
        ) from None
    except ValueError as error:
        raise ValueError(f"The conda file {path} cannot be used: {error}") from None


def full_form(given: object, folder: str | None = None) -> dict[str, Any]:
    if isinstance(given, dict):  # where it is installed is the node's choice
        given = {name: each for name, each in given.items() if name not in ("name", "prefix")}
    try:
        found = msgspec.convert(given, Description)
    except msgspec.ValidationError as error:
        raise ValueError(
            f"conda takes channels, dependencies and variables, as in an environment.yml: {error}."
        ) from None
    pip = found.pip
    if folder is not None:
        lines, constraints = flatten(pip.pip or [], folder, read_if_here, on_node=False)
        pip = PipSection(lines, [*pip.constraints, *constraints])
    dependencies: list[str | PipSection] = [*found.packages, *([pip] if pip.pip else [])]
    whole = Description(found.channels or None, dependencies, found.variables or None)
    fields: dict[str, Any] = msgspec.to_builtins(whole)
    return fields


def existing(name: str) -> str:
    """A path that is relative starts here, and `~` is the node's."""
    return os.path.abspath(name) if "/" in name and not name.startswith("~") else name
