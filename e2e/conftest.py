"""These tests need kubectl, helm, a cluster in KUBECONFIG and the image on its nodes: see .ci/e2e.

They install the operator and its CRDs, and cordon a node for a moment. Use a cluster made for them.
They may run side by side, but for those that take `operator` or are marked `alone`.
"""

import fcntl
import uuid

import pytest
from kube import Namespace, Operator

OPERATOR = Operator("shoal-e2e-operator")


def _is_in_charge(config):
    return not (hasattr(config, "workerinput") or config.option.collectonly)


def pytest_sessionstart(session):
    if _is_in_charge(session.config):
        OPERATOR.create()
        OPERATOR.install()


def pytest_sessionfinish(session):
    if _is_in_charge(session.config):
        OPERATOR.helm("uninstall", "shoal-operator")
        OPERATOR.kubectl("delete", "namespace", OPERATOR.name, "--wait=false")


def _runs_alone(item):
    return "operator" in item.fixturenames or item.get_closest_marker("alone") is not None


def pytest_collection_modifyitems(items):
    items.sort(key=_runs_alone)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """First, so that the wait does not count toward the test's timeout."""
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if _runs_alone(item) else fcntl.LOCK_SH)
        try:
            return (yield)
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # a child may still have the file


@pytest.fixture
def operator():
    return OPERATOR


@pytest.fixture
def ns():
    """A namespace that enforces the `restricted` Pod Security level."""
    namespace = Namespace(f"shoal-e2e-{uuid.uuid4().hex[:6]}")
    namespace.create()
    yield namespace
    namespace.kubectl("delete", "shoalservices,shoalcronjobs,shoaljobs,shoalclusters", "--all")
    namespace.kubectl("delete", "pods", "--all", "--now", "--wait=false")
    namespace.kubectl("delete", "namespace", namespace.name, "--wait=false")
    assert "\nTraceback" not in OPERATOR.log()  # a job's own is quoted within one line


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call" and "ns" in item.funcargs:
        report.sections.append(("namespace", item.funcargs["ns"].describe()))
        report.sections.append(("operator", OPERATOR.log()[-4000:]))
    return report
