"""The limits of docs/settings.md that a call meets."""

import pickle
import re

import numpy as np
import pytest

import shoal
from shoal.model.settings import MAX_ERROR_BYTES, MAX_NAME_CHARS, MIB
from shoal.util.memory import memory_summary
from shoal.worker import packing
from steering import eventually


class Empty:
    pass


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


def test_a_call_may_take_references_up_to_the_limit_and_no_more(monkeypatch):
    monkeypatch.setattr(packing, "MAX_REFERENCE_ARGUMENTS", 3)
    count, refs = shoal.remote(lambda *args, **_: len(args)), [shoal.put(n) for n in range(3)]
    assert shoal.get(count.remote(*refs)) == 3
    with pytest.raises(ValueError, match=r"given 4 references .* limit of 3.* in a list"):
        count.remote(*refs, last=refs[0])


def test_an_actor_s_class_over_the_limit_is_refused_with_advice(monkeypatch):
    monkeypatch.setattr(packing, "MAX_ACTOR_BYTES", MIB)
    with pytest.raises(ValueError, match=r"over the limit.* as an argument"):
        shoal.remote(type("Heavy", (), {"weights": bytes(MIB)})).remote()


@pytest.fixture
def _empty_store(address):
    """A new job, since earlier tests have pinned objects for as long as theirs lasts."""
    shoal.shutdown()
    shoal.init(address)
    eventually(lambda: not stored())


def stored():
    return int(re.search(r"MiB, (\d+) objects", memory_summary(stats_only=True))[1])


def digest(*parts, **named):
    return [shoal.get(inner)[0] + part[0] for part, inner in (*parts, *named.values())]


class Digesting:
    def __init__(self, *parts):
        self.digest = digest(*parts)

    def run(self, *parts):
        return digest(*parts) or self.digest


@pytest.mark.usefixtures("_empty_store")
def test_small_arguments_too_many_for_a_call_go_through_the_store_once():
    inner = shoal.put(bytes([1]) * 2000)
    parts = [shoal.put((bytes([n]) * 99_000, inner)) for n in range(200)]
    expected = list(range(1, 201))
    task = shoal.remote(digest)
    assert shoal.get(task.remote(*parts[:-1], last=parts[-1])) == expected
    copies = stored()
    assert 90 < copies < 100
    actor = shoal.remote(Digesting).remote(*parts)
    refs = [actor.run.remote(), actor.run.remote(*parts), task.remote(*parts)]
    assert shoal.get(refs) == [expected] * 3
    assert stored() == copies
    del parts, actor, refs
    eventually(lambda: not stored())


def test_small_results_too_many_for_a_reply_go_through_the_store():
    refs = shoal.remote(num_returns=200)(lambda: [bytes([n]) * 99_000 for n in range(200)]).remote()
    assert shoal.get(refs) == [bytes([n]) * 99_000 for n in range(200)]
    assert 90 < stored() < 100


def test_an_exception_too_large_to_send_keeps_its_type_and_its_small_parts():
    def fail():
        raise KeyError("the shard", np.zeros(MAX_ERROR_BYTES + 1, np.uint8))

    with pytest.raises(KeyError) as caught:
        shoal.get(shoal.remote(fail).remote())
    assert caught.value.args[0] == "the shard"
    assert "ndarray was left out" in caught.value.args[1]
