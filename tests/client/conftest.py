import pytest

import shoal
from shoal.client import lane_opening
from shoal.cluster_utils import Cluster
from steering import PATIENCE_S


@pytest.fixture(autouse=True)
def _patient_lanes(monkeypatch):
    """A busy machine must not leave a client on its stream."""
    monkeypatch.setattr(lane_opening, "_TIMEOUT_S", PATIENCE_S)


@pytest.fixture(scope="module")
def head():
    nodes = Cluster()
    yield nodes.add_node(num_cpus=4, client_port=0, object_store_memory=300 * 2**20)
    shoal.shutdown()
    nodes.shutdown()


@pytest.fixture
def address(head, disconnected):
    return f"shoal://{head.started.client_address}"
