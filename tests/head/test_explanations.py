"""Work that waits for a label is told so, and not that something is busy."""

import pytest

import shoal
from shoal.cluster_utils import Cluster
from shoal.util import placement_group, remove_placement_group, state
from shoal.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from steering import eventually


@shoal.remote
def work():
    pass


@shoal.remote(num_cpus=1)
class Hand:
    pass


@pytest.fixture(scope="module")
def west():
    shoal.shutdown()
    nodes = Cluster()
    west = nodes.add_node(num_cpus=2, labels={"zone": "west"}, node_name="first")
    nodes.add_node(num_cpus=2, labels={"zone": "east"})
    nodes.connect()
    yield west
    nodes.shutdown()


@pytest.fixture
def group(west):
    group = placement_group([{"CPU": 1}], bundle_label_selector=[{"zone": "west"}])
    shoal.get(group.ready())
    yield group
    remove_placement_group(group)


def reason(name):
    return " ".join(each.reason for each in state.list_pending() if each.name == name)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"label_selector": {"disk": "ssd"}}, 'no node has the label "disk"'),
        ({"label_selector": {"zone": "north"}}, 'on "zone" (the nodes have "east", "west")'),
        ({"label_selector": {"zone": "east"}}, 'bundles are (node first), no node matches on "zo'),
        ({"accelerator_type": "H100"}, 'no node has the label "ray.io/accelerator-type"'),
    ],
)
def test_work_in_a_group_is_told_which_label_it_lacks(group, options, text):
    ref = work.options(name="picky", placement_group=group, **options).remote()
    hand = Hand.options(placement_group=group, **options).remote()
    assert text in shoal.explain(ref)
    eventually(lambda: text in shoal.explain(hand))
    assert text in reason("picky") and text in reason("Hand")


def test_the_driver_is_warned_of_such_work(group, capsys):
    def printed():
        lines.append(capsys.readouterr().err)
        return "".join(lines)

    lines = []
    _held = [
        work.options(name="picky", placement_group=group, label_selector={"a": "b"}).remote(),
        Hand.options(placement_group=group, label_selector={"c": "d"}).remote(),
    ]
    eventually(lambda: "Task picky needs" in printed() and "Actor Hand needs" in printed())
    assert 'the label "a"' in printed() and 'the label "c"' in printed()


def test_a_busy_bundle_is_still_blamed_with_its_holder(group):
    holder = Hand.options(placement_group=group).remote()
    shoal.get(holder.__ray_ready__.remote())
    ref = work.options(placement_group=group, label_selector={"zone": "west"}).remote()
    assert "are in use" in (text := shoal.explain(ref)) and "actor Hand" in text


def test_tasks_that_wait_for_their_group_are_listed_with_its_fault(west):
    group = placement_group([{"CPU": 1}], bundle_label_selector=[{"disk": "ssd"}])
    _ref = work.options(name="early", placement_group=group).remote()
    eventually(lambda: 'no node has the label "disk"' in reason("early"))
    remove_placement_group(group)


def test_work_that_is_tied_to_a_node_is_told_which_label_that_lacks(west):
    tied = NodeAffinitySchedulingStrategy(west.node_id, soft=False)
    ref = work.options(scheduling_strategy=tied, label_selector={"zone": "east"}).remote()
    with pytest.raises(
        shoal.exceptions.TaskUnschedulableError, match='"west" for the label "zone"'
    ):
        shoal.get(ref)
