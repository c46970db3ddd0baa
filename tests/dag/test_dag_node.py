import pickle
from dataclasses import dataclass
from types import SimpleNamespace

import cloudpickle
import pytest

import shoal
from shoal.dag import InputNode, MultiOutputNode


@shoal.remote
def gather(*args, **kwargs):
    return args, kwargs


@shoal.remote
class Counter:
    def __init__(self, count=0):
        self.count = count

    def add(self, amount):
        self.count += amount
        return self.count

    @shoal.method(num_returns=2)
    def split(self, number):
        return divmod(number, 10)


def test_a_shared_node_runs_once_in_each_execution(local, log):
    @shoal.remote
    def note(value):
        log.add(value)
        return value

    with InputNode() as source:
        shared = note.bind(source)
        graph = gather.bind(shared, again=shared)
    assert [shoal.get(graph.execute(n)) for n in (1, 2)] == [((n,), {"again": n}) for n in (1, 2)]
    assert log.lines() == ["1", "2"]


def test_parts_of_the_input_are_arguments_or_parts_of_the_only_one(local):
    with InputNode() as source:
        assert shoal.get(gather.bind(source[1], source.x).execute(1, 2, x=3))[0] == (2, 3)
        assert shoal.get(gather.bind(source[1]).execute([5, 6]))[0] == (6,)
        assert shoal.get(gather.bind(source["k"]).execute({"k": 7}))[0] == (7,)
        assert shoal.get(gather.bind(source.x).execute(SimpleNamespace(x=8)))[0] == (8,)


def test_a_node_inside_an_argument_becomes_a_reference(local):
    @dataclass
    class Box:
        content: object

    @shoal.remote
    def unbox(boxes):
        return shoal.get(boxes["k"][0].content)

    assert shoal.get(unbox.bind({"k": [Box(gather.bind(1))]}).execute()) == ((1,), {})


def test_a_class_node_is_a_new_actor_that_gets_all_its_calls_in_order(local):
    with InputNode() as source:
        counter = Counter.bind(source)
    counter.add.bind(2)
    graph = counter.add.options(name="last").bind(4)
    assert [shoal.get(graph.execute(start)) for start in (10, 20)] == [16, 26]
    with pytest.raises(AttributeError, match="no method 'missing'"):
        counter.missing.bind()


def test_several_results_and_outputs(local):
    counter = Counter.remote()
    with InputNode() as source:
        tens, ones = counter.split.bind(source)
    assert shoal.get(MultiOutputNode([ones, counter.add.bind(tens)]).execute(42)) == [2, 4]


def test_a_chain_deeper_than_the_recursion_limit_runs(local):
    node, counter = InputNode(), Counter.remote()
    for _ in range(2000):
        node = counter.__ray_call__.bind(lambda _, number: number + 1, node)
    assert shoal.get(node.execute(0)) == 2000


def test_a_graph_can_be_pickled(local):
    with InputNode() as source:
        graph = gather.bind(source[0], source.x)
    assert shoal.get(pickle.loads(cloudpickle.dumps(graph)).execute(1, x=2))[0] == (1, 2)


def test_mistakes_are_named(local):
    with pytest.raises(ValueError, match="one InputNode"):
        gather.bind(InputNode(), InputNode()).execute(1)
    with pytest.raises(TypeError, match=r"Counter\.add\(\)"):
        Counter.remote().add.bind(1, 2)
    with pytest.raises(TypeError, match="Name each item"):
        gather.bind(*InputNode())
    with pytest.raises(ValueError, match="list of nodes"):
        MultiOutputNode(gather.bind())
