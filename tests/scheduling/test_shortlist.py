from scheduling_fixtures import Nodes, need
from shoal.scheduling.shortlist import shortlist


def test_the_one_node_with_enough_room_is_found_among_many_with_some():
    nodes = Nodes()
    *small, large = [nodes.add(CPU=1) for _ in range(100)] + [nodes.add(CPU=8)]
    assert shortlist(nodes.view, need(CPU=4), small[0], 4) == [large]


def test_with_no_room_anywhere_one_node_that_suits_is_named():
    nodes = Nodes()
    asker, busy = nodes.add(CPU=1), nodes.add(CPU=2)
    nodes.book(busy, need(CPU=2))
    assert shortlist(nodes.view, need(CPU=2), asker, 4) == [busy]
    assert shortlist(nodes.view, need(CPU=3), asker, 4) == []


def test_the_oldest_nodes_come_first_and_the_rest_differ_each_time():
    nodes = Nodes()
    *others, asker = [nodes.add(CPU=1) for _ in range(100)]
    lists = [shortlist(nodes.view, need(CPU=1), asker, 8) for _ in range(10)]
    assert all(each[:4] == others[:4] and len(each) <= 8 and asker not in each for each in lists)
    assert len(set().union(*lists)) > 20
