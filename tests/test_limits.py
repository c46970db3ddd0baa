"""The limits of docs/settings.md that a call meets, on a node and through the client."""

import pickle

import pytest

import shoal
from shoal.cluster_utils import Cluster
from shoal.model.settings import MAX_NAME_CHARS, MIB
from shoal.worker import calls


class Empty:
    pass


@pytest.fixture(scope="module", autouse=True, params=["driver", "client"])
def _connected(request):
    shoal.shutdown()
    nodes = Cluster()
    head = nodes.add_node(client_port=0).started
    shoal.init(head.address if request.param == "driver" else f"shoal://{head.client_address}")
    yield
    shoal.shutdown()
    nodes.shutdown()


def test_a_name_may_reach_the_limit_and_no_further():
    name = "é" * MAX_NAME_CHARS
    actor = shoal.remote(Empty).options(name=name, namespace=name).remote()
    assert shoal.get_actor(name, name) == actor
    for use in (
        lambda name: shoal.remote(Empty).options(name=name),
        lambda name: shoal.remote(Empty).options(resources={name: 1}),
        lambda name: shoal.util.placement_group([{"CPU": 1}], name=name),
    ):
        with pytest.raises(ValueError, match=f"1 to {MAX_NAME_CHARS} characters"):
            use(name + "x")


def test_a_value_that_is_nested_too_deeply_is_refused_at_the_call():
    value = []
    for _ in range(100_000):
        value = [value]
    for use in (shoal.put, shoal.remote(len).remote):
        with pytest.raises((TypeError, pickle.PicklingError), match="recursion"):
            use(value)
    assert shoal.get(shoal.remote(len).remote([[[]]])) == 1


def test_an_actor_s_class_over_the_limit_is_refused_with_advice(monkeypatch):
    monkeypatch.setattr(calls, "MAX_ACTOR_BYTES", MIB)
    with pytest.raises(ValueError, match=r"over the limit.* as an argument"):
        shoal.remote(type("Heavy", (), {"weights": bytes(MIB)})).remote()
