import pytest

import shoal
from shoal.cluster_utils import Cluster


@pytest.fixture(scope="package", params=["driver", "client"])
def side(request):
    return request.param


@pytest.fixture(scope="package")
def head(side):
    """One node of 4 CPUs, for all the tests of a side."""
    shoal.shutdown()
    nodes = Cluster()
    port = {"client_port": 0} if side == "client" else {}
    yield nodes.add_node(num_cpus=4, object_store_memory=300 * 2**20, **port)
    shoal.shutdown()
    nodes.shutdown()


@pytest.fixture
def address(side, head):
    return f"shoal://{head.started.client_address}" if side == "client" else head.started.address


@pytest.fixture(autouse=True)
def _connected(address, _shutdown_after_failure):
    shoal.init(address, ignore_reinit_error=True)
