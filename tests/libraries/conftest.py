"""Here `ray` is Shoal, with the libraries of Ray's wheel.

The alias cannot be taken out of a process again, so these tests run only when nothing else is
named: `pytest tests/libraries/test_tune.py`. In a run of the whole suite, `tests/test_libraries.py`
gives each file a process of its own.
"""

import os
import tempfile
from pathlib import Path

import pytest

from shoal.compat import install_alias, wheel
from shoal.compat.folder import write_folder

HERE = Path(__file__).parent


def _is_alone(config):
    start = config.invocation_params.dir
    return all(
        (start / name.partition("::")[0]).resolve().is_relative_to(HERE) for name in config.args
    )


@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    if _is_alone(config) and not wheel.obstacle():
        folder = tempfile.TemporaryDirectory(prefix="shoal-alias-")
        config.add_cleanup(folder.cleanup)
        write_folder(Path(folder.name))
        for name, first in ("PYTHONPATH", folder.name), ("PATH", f"{folder.name}/bin"):
            os.environ[name] = os.pathsep.join(filter(None, [first, os.getenv(name)]))
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        install_alias()


def pytest_ignore_collect(config):
    return None if _is_alone(config) else True


class _Skipped(pytest.File):
    def collect(self):
        pytest.skip(wheel.obstacle() or "Name only what is in tests/libraries.")


def pytest_pycollect_makemodule(module_path, parent):
    """Importing the file without the alias would import Ray's own core."""
    if wheel.obstacle() or not _is_alone(parent.config):
        return _Skipped.from_parent(parent, path=module_path)
    return None
