"""Fixtures for tests that need real processes."""

import os
import signal
import tempfile
from pathlib import Path

import pytest

import shoal
from shoal.cluster_utils import Cluster
from steering import Gate, Log

STORE_BYTES = 200 * 2**20
_FAILED = pytest.StashKey[bool]()


def pytest_configure(config):
    # A shell's background job inherits an ignored SIGINT, and some tests press Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # No test may find, or stop, a cluster that is not its own.
    runtime_dir = tempfile.TemporaryDirectory(prefix="shoal-tests-")
    config.add_cleanup(runtime_dir.cleanup)
    for name in [name for name in os.environ if name.startswith(("SHOAL_", "RAY_"))]:
        del os.environ[name]
    os.environ["SHOAL_RUNTIME_DIR"] = runtime_dir.name
    support = str(Path(__file__).parent / "support")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [support, os.getenv("PYTHONPATH")]))


def pytest_runtest_makereport(item, call):
    if call.excinfo is not None:
        item.stash[_FAILED] = True


def pytest_runtest_setup(item):
    """Test modules cannot be imported by workers, so their functions travel by value."""
    import cloudpickle

    cloudpickle.register_pickle_by_value(item.module)


@pytest.fixture(scope="module")
def _shutdown_after_module():
    yield
    shoal.shutdown()


@pytest.fixture
def _shutdown_after_failure(request):
    yield
    if request.node.stash.get(_FAILED, False):
        shoal.shutdown()


@pytest.fixture
def local(_shutdown_after_module, _shutdown_after_failure):
    """An embedded cluster of 4 CPUs, shared by a module's tests until one fails."""
    if not shoal.is_initialized():
        shoal.init("local", num_cpus=4, object_store_memory=STORE_BYTES, include_dashboard=False)


@pytest.fixture
def disconnected():
    """For a test that calls `init` itself."""
    shoal.shutdown()
    yield
    shoal.shutdown()


@pytest.fixture
def cluster(disconnected):
    """No nodes yet. The first that is added is the head."""
    nodes = Cluster()
    yield nodes
    shoal.shutdown()
    nodes.shutdown()


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "log")
