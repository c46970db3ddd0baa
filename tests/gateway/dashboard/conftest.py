import pytest

import shoal
from shoal.cluster_utils import Cluster
from web_client import WebClient


@pytest.fixture(scope="module")
def nodes():
    nodes = Cluster()
    nodes.add_node(num_cpus=4, include_dashboard=True, node_name="first")
    yield nodes
    shoal.shutdown()
    nodes.shutdown()


@pytest.fixture(scope="module")
def web(nodes):
    return WebClient(nodes.head_node.started)
