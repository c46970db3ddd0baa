import os

import numpy as np
import pytest

import shoal
from shoal.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from shoal.util.state import list_tasks
from steering import eventually


@shoal.remote
def echo(value):
    return value


def test_placement_groups_and_explanations():
    group = shoal.util.placement_group([{"CPU": 1}], name="pool")
    assert shoal.get(group.ready()) == group == shoal.util.get_placement_group("pool")
    strategy = PlacementGroupSchedulingStrategy(group)
    where = shoal.remote(lambda: shoal.util.get_current_placement_group())
    assert shoal.get(where.options(scheduling_strategy=strategy).remote()) == group
    with pytest.raises(ValueError, match="pool"):
        shoal.util.placement_group([{"CPU": 1}], name="pool")
    shoal.util.remove_placement_group(group)
    assert shoal.util.placement_group_table(group)["state"] == "REMOVED"
    assert not shoal.util.placement_group([{"GPU": 1}]).wait(0.05)
    stuck = echo.options(resources={"moon": 1}).remote(1)
    eventually(lambda: "moon" in shoal.explain(stuck))
    shoal.cancel(stuck)


def test_the_cluster_can_be_looked_at(head):
    assert [node["NodeID"] for node in shoal.nodes()] == [head.node_id]
    assert shoal.cluster_resources()["CPU"] == 4
    job_id = shoal.remote(lambda: shoal.get_runtime_context().get_job_id()).options(name="who")
    assert shoal.get(job_id.remote()) == shoal.get_runtime_context().get_job_id()
    assert [task.state for task in list_tasks(filters=[("name", "=", "who")])] == ["FINISHED"]


def test_no_placement_group_takes_a_child_out_of_its_parent_s():
    where = shoal.remote(lambda: shoal.util.get_current_placement_group())

    @shoal.remote
    def parent():
        return shoal.get([where.remote(), where.options(placement_group=None).remote()])

    group = shoal.util.placement_group([{"CPU": 1}])
    captured = parent.options(placement_group=group, placement_group_capture_child_tasks=True)
    assert shoal.get(captured.remote()) == [group, None]
    shoal.util.remove_placement_group(group)


@pytest.mark.parametrize(
    "option", [{"placement_group_bundle_index": 0}, {"placement_group_capture_child_tasks": True}]
)
def test_an_option_of_a_group_without_the_group_is_warned_about(option):
    with pytest.warns(UserWarning, match=f"{next(iter(option))} has no effect"):
        shoal.get(shoal.remote(lambda: 1).options(**option).remote())


def test_names_and_options_may_be_of_a_subclass_of_str():
    name, cpu = np.array(["from-an-array", "CPU"])
    box = shoal.remote(type("Box", (), {})).options(name=name, namespace=name).remote()
    assert shoal.get_actor(name, name) == box
    group = shoal.util.placement_group([{cpu: 1}], name=name)
    assert shoal.util.get_placement_group(name) == group
    shoal.util.remove_placement_group(group)
    options = {
        "label_selector": {name: np.str_("!a")},
        "runtime_env": {"env_vars": {cpu: name}},
    }
    read = shoal.remote(**options)(lambda **given: (os.environ["CPU"], given))
    assert shoal.get(read.remote(**{name: shoal.put(1)})) == (name, {name: 1})
