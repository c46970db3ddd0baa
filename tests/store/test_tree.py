from collections import Counter

import pytest

from shoal.model.settings import MIB
from shoal.store.tree import Tree

SOURCE = b""


def grow(tree, count, idle=False):
    return {node: tree.place(node, idle) for node in (b"%d" % n for n in range(count))}


def ancestors(parents, node):
    found = []
    while node := parents[node]:
        assert node not in found, "they wait for each other"
        found.append(node)
    return found


@pytest.mark.parametrize("idle", [False, True])
@pytest.mark.parametrize("size_mib", [1, 2, 9, 64, 4096])
def test_no_node_sends_more_than_three_copies(size_mib, idle):
    assert max(Counter(grow(Tree(size_mib * MIB), 2000, idle).values()).values()) <= 3


def test_a_large_object_goes_along_a_chain():
    assert list(grow(Tree(64 * MIB), 4).values()) == [SOURCE, b"0", b"1", b"2"]


def test_a_small_object_reaches_many_nodes_in_few_hops():
    parents = grow(Tree(MIB), 2000)
    assert max(len(ancestors(parents, node)) for node in parents) <= 11


def test_an_idle_source_sends_its_three_copies_itself():
    assert list(grow(Tree(64 * MIB), 4, idle=True).values()) == [SOURCE, SOURCE, SOURCE, b"0"]


def test_a_puller_is_never_sent_to_itself():
    tree = Tree(64 * MIB)
    assert [tree.place(b"only", False) for _ in range(5)] == [SOURCE] * 5


@pytest.mark.parametrize("size_mib", [1, 9, 64])
def test_those_below_a_failed_node_are_put_below_sound_ones(size_mib):
    tree = Tree(size_mib * MIB)
    parents = grow(tree, 50)
    orphans = [node for node in parents if b"1" in ancestors(parents, node)]
    assert orphans
    for node in orphans:
        parents[node] = tree.place(node, False)
        assert b"1" not in ancestors(parents, node)
    assert Counter(parents.values())[SOURCE] <= 3
