import pytest

from scheduling_fixtures import Nodes, need
from shoal.scheduling.shortage import describe_group_shortage, describe_shortage, short_resources


@pytest.fixture
def nodes():
    nodes = Nodes()
    nodes.add({"zone": "a"}, CPU=2, GPU=2)
    nodes.add({"zone": "b"}, CPU=4, scratch=1)
    return nodes


def test_work_that_is_too_large_is_told_what_to_do(nodes):
    assert describe_shortage(nodes.view, need(GPU=4)) == (
        'needs {"GPU": 4}, but the largest node has {"GPU": 2}. '
        "Lower num_gpus, or add a larger node."
    )


@pytest.mark.parametrize(
    ("demand", "text"),
    [
        (need(scrach=1), 'no node has any "scrach" (did you mean "scratch"?)'),
        (need(gpu=1), '(did you mean "GPU"?)'),
        (need(CPU=4, GPU=1), "no one node has all of that"),
        (need(selector={"zone": "c"}), 'no node matches on "zone" (the nodes have "a", "b")'),
        (need(selector={"rack": "1"}), 'no node has the label "rack"'),
        (need(GPU=1, selector={"zone": "b"}), 'no such node has any "GPU"'),
        (need(CPU=3, node_id=b"n1"), 'node n1 has only {"CPU": 2} in all'),
        (need(node_id=b"\xab"), "node ab is dead"),
        (need(CPU=3), "node n2 has room"),
    ],
)
def test_the_cause_is_named(nodes, demand, text):
    described = describe_shortage(nodes.view, demand)
    assert described.startswith("needs {")
    assert text in described


def test_a_cluster_that_is_empty_cpu_less_or_draining_says_so():
    nodes, actor = Nodes(), need(needs_cpu_node=True)
    assert "the cluster has no nodes" in describe_shortage(nodes.view, actor)
    nodes.add()
    assert "a node with CPUs" in describe_shortage(nodes.view, actor)
    nodes.report(nodes.add(CPU=1), draining=True)
    assert "draining" in describe_shortage(nodes.view, actor)


def test_gpus_that_are_free_only_in_pieces_are_shown_by_device(nodes):
    nodes.book(b"n1", need(GPU=0.6))
    nodes.book(b"n1", need(GPU=0.6))
    demand = need(CPU=1, GPU=0.6)
    assert short_resources(nodes.view, b"n1", demand) == ["GPU"]
    assert 'n1 has {"GPU": 0.8} (by device: 0.4, 0.4) free' in describe_shortage(nodes.view, demand)


def test_only_a_few_busy_nodes_are_listed():
    nodes = Nodes()
    for _ in range(100):
        nodes.book(nodes.add(CPU=1), need(CPU=1))
    text = describe_shortage(nodes.view, need(CPU=1))
    assert text.count('has {"CPU": 0} free of {"CPU": 1}') == 3
    assert "97 more nodes" in text


@pytest.mark.parametrize(
    ("sizes", "strategy", "text"),
    [
        ([1, 5], "PACK", 'ever fit bundle 1: the largest node has {"CPU": 4}'),
        ([3, 2], "STRICT_PACK", 'no one node has {"CPU": 5}. Ask for less, use PACK'),
        ([1, 1, 1], "STRICT_SPREAD", "its own node, and there is room on 2 nodes"),
        ([2, 2, 2, 2], "SPREAD", '{"CPU": 8} in all, and the nodes that suit it have 6.'),
        ([1.5] * 4, "PACK", "cannot be divided"),
        ([2, 2, 2], "PACK", "have 5 left. Actors or other placement groups hold the rest"),
        ([2, 2], "PACK", "is being reserved"),
    ],
)
def test_why_a_group_waits(nodes, sizes, strategy, text):
    nodes.book(b"n2", need(CPU=1), committed=True)
    bundles = {index: need(CPU=size) for index, size in enumerate(sizes)}
    described = describe_group_shortage(nodes.view, bundles, strategy, {})
    assert described.startswith('needs {"CPU": ')
    assert text in described
