"""Compiled graphs and channels, while a node that has one of their actors drains."""

import os
import signal

import pytest

import shoal
from shoal.dag import InputNode
from shoal.exceptions import ActorDiedError, RayChannelError, RaySystemError
from shoal.experimental.channel import Channel
from shoal.util.state import list_cluster_events
from steering import PATIENCE_S, eventually


@shoal.remote(num_cpus=0)
class Account:
    def __init__(self):
        self.debits = self.credits = 0

    def transfer(self, pause):
        self.debits += 1
        pause()
        self.credits += 1
        return self.credits

    def echo(self, value):
        return value

    def totals(self):
        return self.debits, self.credits

    def keep(self, channel):
        self.channel = channel

    def read(self):
        return self.channel.read(timeout=PATIENCE_S)


Movable = Account.options(movable=True, resources={"worker": 0.1})


@pytest.fixture
def leaving(cluster):
    cluster.add_node(resources={"head": 1})
    node = cluster.add_node(resources={"worker": 1}, drain_timeout_s=10 * PATIENCE_S)
    cluster.connect()
    return node


def begin_drain(cluster, node):
    os.kill(node.pid, signal.SIGTERM)
    eventually(lambda: list_cluster_events(filters=[("kind", "=", "NODE_DRAINING")]))
    cluster.add_node(resources={"worker": 1})


def test_an_actor_is_saved_between_steps_and_its_graph_says_that_it_moved(
    cluster, leaving, gate, log
):
    account, after = Movable.remote(), Account.options(resources={"head": 0.1}).remote()
    with InputNode() as pause:
        graph = after.echo.bind(account.transfer.bind(pause))
    with graph.experimental_compile() as compiled:
        assert shoal.get(compiled.execute(int), timeout=PATIENCE_S) == 1
        interrupted = compiled.execute(lambda: (log.add(), gate.wait()))
        log.wait_for(1)
        begin_drain(cluster, leaving)
        with pytest.raises(ActorDiedError, match="moved off a draining node") as caught:
            shoal.get(interrupted, timeout=PATIENCE_S)
        assert caught.value.preempted
        gate.open()
    eventually(lambda: not leaving.any_processes_alive())
    assert shoal.get(account.totals.remote(), timeout=PATIENCE_S) == (2, 2)
    with graph.experimental_compile() as compiled:
        assert shoal.get(compiled.execute(int), timeout=PATIENCE_S) == 3


def test_a_graph_of_actors_that_stay_goes_on_while_their_node_drains(cluster, leaving):
    account = Account.options(resources={"worker": 0.1}).remote()
    with InputNode() as pause:
        graph = account.transfer.bind(pause)
    with graph.experimental_compile() as compiled:
        begin_drain(cluster, leaving)
        assert shoal.get(compiled.execute(int), timeout=PATIENCE_S) == 1


def test_a_channel_whose_reader_has_moved_fails_at_both_ends(cluster, leaving):
    reader = Movable.remote()
    channel = Channel(None, [(reader, leaving.node_id)])
    shoal.get(reader.keep.remote(channel))
    channel.write("first", timeout=PATIENCE_S)
    assert shoal.get(reader.read.remote(), timeout=PATIENCE_S) == "first"
    begin_drain(cluster, leaving)
    eventually(lambda: not leaving.any_processes_alive())
    with pytest.raises(RaySystemError, match="One that has moved needs a new one"):
        shoal.get(reader.read.remote())
    with pytest.raises(RayChannelError, match="closed"):
        channel.write("second", timeout=PATIENCE_S)
