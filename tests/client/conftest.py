import pytest

import shoal
from shoal.cluster_utils import Cluster


@pytest.fixture(scope="module")
def head():
    nodes = Cluster()
    yield nodes.add_node(num_cpus=4, client_port=0, object_store_memory=300 * 2**20)
    shoal.shutdown()
    nodes.shutdown()


@pytest.fixture
def address(head, disconnected):
    return f"shoal://{head.started.client_address}"
