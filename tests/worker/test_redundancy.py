"""Second copies, on real nodes that are killed and drained."""

import pytest

import shoal
from shoal.experimental import get_object_locations
from shoal.lifecycle import connected
from shoal.model.settings import MIB
from shoal.util.state.client import StateClient
from shoal.wire.messages.head import DrainNode
from shoal.wire.messages.inspection import STORES
from shoal.wire.messages.store import StoreStats
from steering import PATIENCE_S, eventually

pytestmark = pytest.mark.filterwarnings("error:put was asked")

VALUE = bytes(range(256)) * 2**13


@shoal.remote
class Actor:
    def call(self, function):
        return function()


def on(node, function):
    """The result of a call that cannot be repeated."""
    where = {"ray.io/node-id": node.node_id}
    return shoal.remote(label_selector=where, max_retries=0)(function).remote()


def holders(ref):
    return set(get_object_locations([ref])[ref]["node_ids"])


def store_stats():
    answers = StateClient.find(None, PATIENCE_S).source().survey(STORES, StoreStats)
    return {node_id.hex(): stats for node_id, stats in answers}


def kill(cluster, node):
    cluster.remove_node(node, allow_graceful=False)


@pytest.mark.parametrize("value", [7, VALUE], ids=["small", "large"])
@pytest.mark.parametrize("owned_by_an_actor", [False, True])
def test_a_value_survives_its_node_from_the_moment_that_put_returns(
    cluster, value, owned_by_an_actor
):
    cluster.add_node(resources={"head": 1})
    doomed = cluster.add_node()
    cluster.connect()
    keeper = Actor.options(resources={"head": 1}).remote() if owned_by_an_actor else None
    (ref,) = shoal.get(on(doomed, lambda: [shoal.put(value, copies=2, _owner=keeper)]))
    kill(cluster, doomed)
    assert shoal.get(ref, timeout=PATIENCE_S) == value


def test_a_lost_copy_is_made_again_whichever_holder_is_killed_or_drained(cluster):
    cluster.add_node()
    nodes = {node.node_id: node for node in [cluster.add_node() for _ in range(5)]}
    cluster.connect()
    first = next(iter(nodes.values()))
    (ref,) = shoal.get(on(first, lambda: [shoal.put(VALUE, copies=2)]))
    for place, drains in [(1, False), (0, False), (1, True), (0, True)]:
        assert holders(ref) <= nodes.keys()  # and not on the head's, while workers have room
        node = nodes.pop(get_object_locations([ref])[ref]["node_ids"][place])
        if drains:
            connected().ask(DrainNode(bytes.fromhex(node.node_id), 10 * PATIENCE_S))
            eventually(lambda: not node.any_processes_alive())  # noqa: B023
        else:
            kill(cluster, node)
        eventually(lambda: node.node_id not in holders(ref) and len(holders(ref)) == 2)  # noqa: B023
    assert shoal.get(ref, timeout=PATIENCE_S) == VALUE


def test_the_copy_is_made_when_a_second_node_joins(cluster):
    cluster.add_node()
    cluster.connect()
    with pytest.warns(UserWarning, match="only 1"):
        ref = shoal.put(VALUE, copies=2)
    second = cluster.add_node()
    eventually(lambda: second.node_id in holders(ref))


def test_a_copy_is_spilled_and_never_evicted_and_goes_with_the_last_reference(cluster):
    cluster.add_node()
    small = cluster.add_node(object_store_memory=80 * MIB)
    cluster.connect()
    refs = [shoal.put(bytes(20 * MIB), copies=2) for _ in range(6)]
    stats = store_stats()[small.node_id]
    assert (stats.objects, stats.primary_bytes // MIB) == (6, 120) and stats.spilled_objects
    del refs
    eventually(lambda: not any(each.objects for each in store_stats().values()))


def test_a_client_s_put_is_on_two_nodes_when_it_returns(cluster):
    head = cluster.add_node(client_port=0)
    second = cluster.add_node()
    shoal.init(f"shoal://{head.started.client_address}")
    ref = shoal.put(VALUE, copies=2)
    assert store_stats()[second.node_id].primary_bytes >= len(VALUE)
    assert shoal.get(ref) == VALUE


def test_the_setting_keeps_an_actor_s_results_and_not_those_that_can_be_rebuilt(cluster):
    cluster.add_node(num_cpus=0, _system_config={"irreplaceable_object_copies": 2})
    doomed = cluster.add_node()
    cluster.connect()
    rebuildable = shoal.remote(lambda: VALUE).remote()
    shoal.wait([rebuildable], fetch_local=False)
    actor = Actor.options(num_cpus=1).remote()
    result = actor.call.remote(lambda: VALUE)
    eventually(lambda: len(holders(result)) == 2)
    assert holders(rebuildable) == {doomed.node_id}
    kill(cluster, doomed)
    assert shoal.get(result, timeout=PATIENCE_S) == VALUE
