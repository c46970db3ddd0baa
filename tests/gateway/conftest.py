import pytest

from shoal.cluster_utils import Cluster
from shoal.protocol.channel import open_channel


@pytest.fixture(scope="module")
def shared_head():
    nodes = Cluster()
    yield nodes.add_node(num_cpus=2, client_port=0).started
    nodes.shutdown()


@pytest.fixture
def channel_to():
    opened = []

    def open_to(head):
        opened.append(open_channel(head.client_address, head.token))
        return opened[-1]

    yield open_to
    for channel in opened:
        channel.close()
