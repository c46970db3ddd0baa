"""The search for what is stuck, against the plainest way of doing it."""

from itertools import pairwise
from random import Random

from shoal.util.debugging.wait_graph import Vertex, WaitGraph


def random_graph(random):
    size = random.randint(1, 9)
    vertices = {}
    for key in range(size):
        on = random.choices(range(size + 1), k=random.randint(0, 3))  # one of them is unknown
        needed = random.randint(0, len(on))
        vertices[key] = Vertex(on, needed)
        if random.random() < 0.3:
            vertices[key].fits = lambda stuck, on=on, n=needed: sum(not stuck(k) for k in on) >= n
    return vertices


def test_what_is_stuck_is_what_no_order_of_events_frees():
    with_cycles = 0
    for seed in range(1000):
        vertices = random_graph(Random(seed))
        stuck = set(vertices)
        for _ in vertices:
            stuck = {
                key
                for key in stuck
                if sum(each not in stuck for each in vertices[key].on) < vertices[key].needed
            }
        graph = WaitGraph(vertices)
        assert graph.stuck == stuck, seed
        cycles = list(graph.cycles())
        assert bool(cycles) == bool(stuck), seed
        for cycle in cycles:
            assert all(b in vertices[a].on for a, b in pairwise([*cycle, cycle[0]])), seed
            assert stuck.issuperset(cycle), seed
        with_cycles += bool(cycles)
    assert 100 < with_cycles < 900


def test_a_long_chain_takes_no_recursion():
    graph = WaitGraph({key: Vertex([(key + 1) % 20_000], 1) for key in range(20_000)})
    assert [len(cycle) for cycle in graph.cycles()] == [20_000]
    assert len(graph.behind([0], bool)) == 19_999
