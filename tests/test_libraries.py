"""Each file of `tests/libraries`, in a process that has the alias."""

import subprocess
import sys
from pathlib import Path

import pytest

from shoal.compat import wheel

FILES = sorted(Path(__file__).with_name("libraries").glob("test_*.py"))


@pytest.mark.skipif(wheel.obstacle() is not None, reason="needs the extra `libraries`")
@pytest.mark.timeout(900)
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_the_file_passes_under_the_alias(file):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", file]
    assert subprocess.run(command).returncode == 0
