import time

import pytest

import shoal
from programs import run_script
from shoal import exceptions
from shoal.util import (
    get_current_placement_group,
    get_placement_group,
    placement_group,
    placement_group_table,
    remove_placement_group,
)
from shoal.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from steering import PATIENCE_S, eventually


@shoal.remote
def call(function):
    return function()


@shoal.remote(num_cpus=1, max_restarts=-1, max_task_retries=-1)
class Resident:
    def call(self, function):
        return function()


def here():
    return shoal.get_runtime_context().get_node_id()


def inside(target, *args, **kwargs):
    return target.options(scheduling_strategy=PlacementGroupSchedulingStrategy(*args, **kwargs))


def nodes_of(group):
    return list(placement_group_table(group)["bundles_to_node_id"].values())


@pytest.fixture
def two(cluster):
    cluster.add_node(num_cpus=0)
    nodes = [cluster.add_node(num_cpus=2) for _ in range(2)]
    shoal.init(cluster.address, namespace="groups")
    return nodes


def test_each_strategy_uses_the_nodes_that_it_should(two):
    for strategy, count in [("PACK", 1), ("STRICT_PACK", 1), ("SPREAD", 2), ("STRICT_SPREAD", 2)]:
        group = placement_group([{"CPU": 1}] * 2, strategy)
        assert shoal.get(group.ready(), timeout=PATIENCE_S) == group
        assert len(set(nodes_of(group))) == count
        assert shoal.get([inside(call, group, n).remote(here) for n in (0, 1)]) == nodes_of(group)
        remove_placement_group(group)
        eventually(lambda: shoal.available_resources().get("CPU") == 4)


def test_a_group_that_does_not_fit_holds_nothing(two):
    too_large = placement_group([{"CPU": 2}] * 3)
    assert placement_group([{"CPU": 2}] * 2).wait(PATIENCE_S)
    assert placement_group_table(too_large)["state"] == "PENDING"


def test_rival_groups_take_turns(two):
    waiting = {(group := placement_group([{"CPU": 2}] * 2)).ready(): group for _ in range(5)}
    while waiting:
        (ready,), _ = shoal.wait(list(waiting), timeout=PATIENCE_S)
        remove_placement_group(waiting.pop(ready))
    assert not group.wait(0)


def test_work_for_any_bundle_finds_the_free_one(two):
    group = placement_group([{"CPU": 1}] * 2, "STRICT_SPREAD")
    first = inside(Resident, group, 0).remote()
    shoal.get(first.call.remote(here))
    for _ in range(4):
        assert shoal.get(inside(call, group).remote(here), timeout=PATIENCE_S) == nodes_of(group)[1]
    second = inside(Resident, group).remote()
    assert shoal.get(second.call.remote(here), timeout=PATIENCE_S) == nodes_of(group)[1]


def test_actors_that_need_no_gpu_leave_the_gpu_s_bundle_for_last(two, cluster):
    cluster.add_node(num_cpus=2, num_gpus=1)
    group = placement_group([{"CPU": 1, "GPU": 1}] + [{"CPU": 1}] * 5)
    actors = [inside(Resident, group).remote() for _ in range(5)]
    actors.append(inside(Resident.options(num_gpus=1), group).remote())
    seen = shoal.get([each.call.remote(shoal.get_gpu_ids) for each in actors], timeout=PATIENCE_S)
    assert seen == [[]] * 5 + [[0]]


def test_children_are_captured_only_on_request(two):
    group = placement_group([{"CPU": 2}])

    def child_s_group():
        return shoal.get(call.remote(get_current_placement_group))

    assert shoal.get(inside(call, group).remote(child_s_group)) is None
    capturing = inside(call, group, placement_group_capture_child_tasks=True)
    assert shoal.get(capturing.remote(child_s_group)) == group


def test_what_cannot_fit_its_bundle_is_refused_at_the_call(two):
    group = placement_group([{"CPU": 1}])
    with pytest.raises(ValueError, match="placement_group_bundle_index is 1"):
        inside(call, group, 1).remote(here)
    with pytest.raises(ValueError, match="cannot fit"):
        inside(call.options(num_cpus=2), group).remote(here)


def test_removal_ends_running_queued_and_later_work_with_typed_errors(two, log):
    group = placement_group([{"CPU": 2}])
    actor = inside(Resident, group).remote()
    shoal.get(actor.call.remote(here))
    refs = [inside(call, group).remote(lambda: (log.add(), time.sleep(600))) for _ in range(2)]
    log.wait_for(1)
    remove_placement_group(group)
    for ref in (*refs, inside(call, group).remote(here)):
        with pytest.raises(exceptions.TaskPlacementGroupRemoved):
            shoal.get(ref, timeout=PATIENCE_S)
    with pytest.raises(exceptions.ActorPlacementGroupRemoved):
        shoal.get(actor.call.remote(lambda: time.sleep(600)), timeout=PATIENCE_S)
    eventually(lambda: shoal.available_resources().get("CPU") == 4)


def test_a_dead_node_s_bundle_is_placed_again_with_its_actor(two, cluster):
    group = placement_group([{"CPU": 1}])
    actor = inside(Resident, group).remote()
    first = shoal.get(actor.call.remote(here))
    cluster.remove_node(next(node for node in two if node.node_id == first), allow_graceful=False)
    second = eventually(lambda: {shoal.get(actor.call.remote(here))} - {first})
    assert second == set(nodes_of(group))


def test_only_a_detached_group_outlives_its_job(two, cluster, tmp_path):
    source = """
        import sys, shoal
        shoal.init(sys.argv[1], namespace="groups")
        for name, lifetime in [("kept", "detached"), ("passing", None)]:
            assert shoal.util.placement_group([{"CPU": 1}], name=name, lifetime=lifetime).wait()
        """
    run_script(tmp_path, source, cluster.address)
    eventually(lambda: shoal.available_resources().get("CPU") == 3)
    assert get_placement_group("kept").bundle_specs == [{"CPU": 1.0}]
    with pytest.raises(ValueError, match="passing"):
        get_placement_group("passing")
    with pytest.raises(ValueError, match="kept"):
        placement_group([{"CPU": 1}], name="kept")


@pytest.mark.parametrize("choice", [{"accelerator_type": "T4"}, {"label_selector": {"zone": "b"}}])
def test_labels_choose_among_a_group_s_nodes(cluster, choice):
    cluster.add_node(num_cpus=2)
    wanted = cluster.add_node(
        num_cpus=2, labels={"zone": "b"}, resources={"accelerator_type:T4": 1}
    )
    shoal.init(cluster.address)
    group = placement_group([{"CPU": 2}] * 2)
    resident = inside(Resident, group).options(**choice).remote()
    tasks = [inside(call, group).options(**choice).remote(here) for _ in range(8)]
    assert set(shoal.get([resident.call.remote(here), *tasks])) == {wanted.node_id}
