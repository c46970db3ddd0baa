"""The lock, which the image and CI install from, follows pyproject.toml."""

from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

tomllib = pytest.importorskip("tomllib")
ROOT = Path(__file__).parents[1]


def test_every_requirement_is_locked_to_versions_that_it_allows():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    wanted = [Requirement(line) for group in groups for line in group]
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]

    def is_locked(need):
        name = canonicalize_name(need.name)
        versions = [pin.version for each in pins if each.name == name for pin in each.specifier]
        return versions and all(version in need.specifier for version in versions)

    stale = [str(need) for need in wanted if need.name != "shoal" and not is_locked(need)]
    assert not stale, "run scripts/lock"
