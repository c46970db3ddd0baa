"""What is said when a drain runs out of time, with real nodes."""

import os
import signal
import time

import numpy as np
import pytest

import shoal
from shoal.lifecycle import connected
from shoal.model.events import LONGEST_MESSAGE
from shoal.node.losses import LISTED
from shoal.util import state
from shoal.wire.messages.head import ClusterState, GetCluster
from steering import eventually, head_process


@shoal.remote
def train(log):
    log.add()
    time.sleep(600)


@shoal.remote
def make():
    return np.zeros(20_000)


@shoal.remote(num_cpus=0, resources={"leaving": 0.01})
class Keeper:
    def nap(self, log):
        log.add()
        time.sleep(600)


@pytest.fixture
def leaving(capfd, cluster):
    cluster.add_node(num_cpus=0)
    cluster.connect()
    return cluster.add_node(resources={"leaving": 1}, drain_timeout_s=0.2, node_name="spot")


def losses():
    return state.list_cluster_events(filters=[("kind", "=", "DRAIN_INCOMPLETE")], detail=True)


def drain(node):
    os.kill(node.pid, signal.SIGTERM)
    eventually(lambda: not node.any_processes_alive())


def listed(event, kind, field="id"):
    return [each[field] for each in event.custom_fields[kind]["listed"]]


def test_the_tasks_and_actors_that_the_deadline_ends_are_named_to_the_driver(leaving, log, capfd):
    mortal, restarting = (
        Keeper.options(name="one").remote(),
        Keeper.options(max_restarts=1).remote(),
    )
    _calls = [train.remote(log), mortal.nap.remote(log), restarting.nap.remote(log)]
    log.wait_for(3)
    drain(leaving)
    (event,) = losses()
    assert (event.severity, event.node_id) == ("ERROR", leaving.node_id)
    assert listed(event, "tasks", "name") == ["train"]
    assert listed(event, "actors_dead") == [mortal._actor_id.hex()]
    assert listed(event, "actors_reset") == [restarting._actor_id.hex()]
    assert "Actors that died (1): Keeper 'one'." in event.message

    def copies():
        printed.append("".join(capfd.readouterr()))
        return "".join(printed).count(event.message)

    printed = []
    eventually(lambda: copies() == 1)


def test_objects_with_nowhere_to_go_are_named_by_whether_they_can_be_rebuilt(cluster):
    head = cluster.add_node(num_cpus=0)
    leaving = cluster.add_node(drain_timeout_s=0.2)
    cluster.connect()
    rebuilt = [make.remote() for _ in range(LISTED + 20)]
    lost = make.options(max_retries=0).remote()
    shoal.wait([*rebuilt, lost], num_returns=len(rebuilt) + 1, fetch_local=False)
    os.kill(head.pid, signal.SIGTERM)  # it takes nothing now, and stays for this driver
    eventually(lambda: shoal.nodes()[0]["Draining"])
    drain(leaving)
    (event,) = losses()
    assert listed(event, "objects_lost") == [lost.hex()] and lost.hex() in event.message
    assert event.custom_fields["objects_to_rebuild"]["count"] == len(rebuilt)
    assert len(some := set(listed(event, "objects_to_rebuild"))) == LISTED
    assert some <= {ref.hex() for ref in rebuilt} and len(event.message) < LONGEST_MESSAGE / 4


def test_a_worker_that_finds_no_heir_is_named_and_one_that_owns_nothing_is_not(cluster, log):
    head = cluster.add_node(num_cpus=0)
    leaving = cluster.add_node(num_cpus=3, drain_timeout_s=0.2)
    cluster.connect()
    _running = train.remote(log)
    log.wait_for(1)
    pid, [owned] = shoal.get(shoal.remote(lambda: (os.getpid(), [make.remote()])).remote())
    os.kill(head.pid, signal.SIGTERM)
    eventually(lambda: shoal.nodes()[0]["Draining"])
    drain(leaving)
    (event,) = losses()
    assert [name.rpartition("=")[2] for name in listed(event, "owners", "name")] == [str(pid)]
    with pytest.raises(shoal.exceptions.OwnerDiedError):
        shoal.get(owned)


def test_a_worker_that_hands_over_at_the_deadline_is_not_named(leaving, log):
    @shoal.remote
    def lend():
        yield [shoal.put(np.ones(50_000))]
        log.add()
        time.sleep(600)

    [owned] = shoal.get(next(_stream := lend.remote()))
    log.wait_for(1)
    drain(leaving)
    (event,) = losses()
    assert list(event.custom_fields) == ["tasks"] and shoal.get(owned).sum() == 50_000


def test_a_node_that_receives_objects_and_an_estate_stays_idle(cluster):
    def activity():
        rows = connected().ask(GetCluster(), ClusterState).nodes
        return next(row.activity for row in rows if row.info.id.hex() == taker.node_id)

    cluster.add_node(num_cpus=0)
    cluster.connect()
    leaving = cluster.add_node()
    [owned] = shoal.get(shoal.remote(lambda: [shoal.put(np.ones(50_000))]).remote())
    taker = cluster.add_node()
    before = eventually(lambda: (now := activity()).idle_since and now)
    drain(leaving)
    assert state.list_workers(filters=[("node_id", "=", taker.node_id), ("is_alive", "=", True)])
    assert shoal.get(owned).sum() == 50_000
    assert activity() == before and not before.owns_references


def test_a_drain_that_ends_in_time_reports_no_loss(cluster):
    cluster.add_node(num_cpus=0)
    cluster.connect()
    leaving = cluster.add_node()
    shoal.wait([_ref := make.remote()], fetch_local=False)
    drain(leaving)
    eventually(lambda: state.list_cluster_events(filters=[("kind", "=", "NODE_LEFT")]))
    assert losses() == []


def test_the_event_arrives_though_the_head_is_away_until_the_node_has_gone(cluster, leaving, log):
    _ref = train.remote(log)
    log.wait_for(1)
    (frozen := head_process(cluster.head_node)).suspend()
    try:
        drain(leaving)
    finally:
        frozen.kill()  # with all that it has not read
    (event,) = eventually(losses)
    assert listed(event, "tasks", "name") == ["train"]
