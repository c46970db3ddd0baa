"""These tests need kubectl, helm, a cluster in KUBECONFIG and the image on its nodes: see .ci/e2e.

They install the operator and its CRDs, and cordon a node for a moment. Use a cluster made for them.
"""

import uuid

import pytest
from kube import Namespace, Operator


@pytest.fixture(scope="session")
def operator():
    operator = Operator("shoal-e2e-operator")
    operator.create()
    operator.install()
    yield operator
    operator.helm("uninstall", "shoal-operator")
    operator.kubectl("delete", "namespace", operator.name, "--wait=false")


@pytest.fixture
def ns(operator):
    """A namespace that enforces the `restricted` Pod Security level."""
    namespace = Namespace(f"shoal-e2e-{uuid.uuid4().hex[:6]}")
    namespace.create()
    yield namespace
    namespace.kubectl("delete", "shoaljobs,shoalclusters", "--all")
    namespace.kubectl("delete", "pods", "--all", "--now", "--wait=false")
    namespace.kubectl("delete", "namespace", namespace.name, "--wait=false")
    assert "Traceback" not in operator.log()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call" and "ns" in item.funcargs:
        report.sections.append(("namespace", item.funcargs["ns"].describe()))
        report.sections.append(("operator", item.funcargs["operator"].log()[-4000:]))
    return report
