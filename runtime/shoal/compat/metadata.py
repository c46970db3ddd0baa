"""Ray's version in `importlib.metadata`, where some libraries look before they import it."""

from __future__ import annotations

import os
import sys
from importlib.metadata import Distribution, DistributionFinder
from pathlib import Path

from shoal.compat import wheel
from shoal.model.version import RAY_VERSION


def find_distributions(context: DistributionFinder.Context) -> list[Distribution]:
    """Only for those who ask by name, and in no given folder: installers must not see it."""
    is_asked = context.name == "ray" and context.path is sys.path
    return [_Alias()] if is_asked and wheel.obstacle() else []


class _Alias(Distribution):
    def read_text(self, filename: str) -> str | None:
        about = f"Metadata-Version: 2.1\nName: ray\nVersion: {RAY_VERSION}\nSummary: shoal.compat\n"
        return about if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path
