import gc
import pickle
import re

import numpy as np
import pytest

import shoal
from shoal import exceptions
from shoal.util.memory import memory_summary
from steering import PATIENCE_S, eventually

pytestmark = pytest.mark.usefixtures("local")


@shoal.remote
class Holder:
    def keep(self, value):
        self.value = value

    def run(self, function):
        return function(self)


def stored_objects():
    return int(re.search(r"MiB, (\d+) objects", memory_summary(stats_only=True))[1])


def large(n=1):
    return np.full(50_000, n)


@pytest.fixture(autouse=True)
def _nothing_is_left():
    yield
    gc.collect()
    eventually(lambda: stored_objects() == 0)


def test_a_reference_comes_back_as_itself():
    for ref in (shoal.put(1), shoal.put(large()), shoal.remote(lambda: 2).remote()):
        back = shoal.get(shoal.remote(lambda refs: refs).remote({ref: "key"}))
        assert back[ref] == "key"


def test_an_object_lives_until_the_last_of_a_chain_of_borrowers_lets_go():
    first, second = Holder.remote(), Holder.remote()
    shoal.get(first.keep.remote([shoal.put(large(7)), second]))
    shoal.get(first.run.remote(lambda self: shoal.get(self.value[1].keep.remote(self.value[:1]))))
    shoal.kill(first)
    assert shoal.get(second.run.remote(lambda self: int(shoal.get(self.value[0])[0]))) == 7
    assert stored_objects() == 1
    second.keep.remote(None)
    eventually(lambda: stored_objects() == 0)


def test_a_dead_borrower_s_objects_are_freed():
    holder = Holder.remote()
    shoal.get(holder.keep.remote([shoal.put(large())]))
    shoal.kill(holder)
    eventually(lambda: stored_objects() == 0)


def test_an_object_that_a_task_puts_outlives_the_task_and_its_spent_worker():
    inner = shoal.get(shoal.remote(max_calls=1)(lambda: [shoal.put(large(3))]).remote())[0]
    shoal.get([shoal.remote(lambda: None).remote() for _ in range(20)])
    assert shoal.get(inner)[0] == 3


def test_an_object_is_lost_with_its_owner_and_says_so():
    owner = Holder.remote()
    (ref,) = shoal.get(owner.run.remote(lambda _: [shoal.put(large())]))
    shoal.kill(owner)
    eventually(lambda: stored_objects() == 0)
    with pytest.raises(exceptions.OwnerDiedError):
        shoal.get(ref, timeout=PATIENCE_S)


def test_results_whose_references_were_dropped_first_are_freed(gate, log):
    shoal.remote(lambda: (gate.wait(), log.add(), large())).remote()
    gate.open()
    log.wait_for(1)
    eventually(lambda: stored_objects() == 0)


def test_values_nested_thousands_deep_are_freed_without_recursion():
    ref = shoal.put(large())
    for _ in range(5000):
        ref = shoal.put([ref])
    assert stored_objects() == 1


def test_what_a_dropped_function_captured_is_freed():
    def use():
        table = shoal.put(large(5))
        return shoal.get(shoal.remote(lambda: int(shoal.get(table)[0])).remote())

    assert use() == 5


def test_free_drops_a_value_that_is_still_referenced():
    ref = shoal.put(large())
    shoal.internal.free([ref])
    eventually(lambda: stored_objects() == 0)
    with pytest.raises(exceptions.ObjectFreedError):
        shoal.get(ref)


def test_a_reference_pickled_by_hand_is_pinned():
    text = "more than a reference carries along" * 100
    data = pickle.dumps(shoal.put(text))
    assert shoal.get(shoal.remote(lambda: shoal.get(pickle.loads(data))).remote()) == text
