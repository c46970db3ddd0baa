"""`put(value, copies=n)` on one node. `tests/worker/test_redundancy.py` has several."""

import os

import pytest

import shoal
from shoal.model.settings import MIB
from shoal.util.state import list_objects
from steering import PATIENCE_S, eventually, is_alive

ONE_NODE = "copies=2, but only 1 of the cluster's nodes"


@shoal.remote
class Actor:
    def call(self, function):
        return function()


def test_with_no_second_node_it_warns_and_keeps_the_value_until_its_last_reference():
    with pytest.warns(UserWarning, match=ONE_NODE):
        ref = shoal.put(bytes(MIB), copies=2)
    assert shoal.get(ref) == bytes(MIB)
    name = ref.hex()
    del ref
    eventually(lambda: name not in {each.object_id for each in list_objects(limit=10_000)})


def test_it_goes_with_an_owner():
    keeper = Actor.remote()
    with pytest.warns(UserWarning, match=ONE_NODE):
        ref = shoal.put(7, copies=2, _owner=keeper)
    assert shoal.get(ref) == 7


@pytest.mark.filterwarnings("error")
def test_a_small_value_that_lives_in_the_driver_needs_no_copy():
    assert shoal.get(shoal.put(7, copies=2)) == 7


def test_what_a_worker_puts_outlives_it_and_is_not_confused_with_the_driver_s_own():
    actor, values = Actor.remote(), [7, bytes(MIB), 8, 9]
    refs = shoal.get(actor.call.remote(lambda: [shoal.put(each, copies=2) for each in values]))
    own = [shoal.put(-each) for each in range(10)]
    pid = shoal.get(actor.call.remote(os.getpid))
    shoal.kill(actor)
    eventually(lambda: not is_alive(pid))
    assert shoal.get(refs + own, timeout=PATIENCE_S) == values + [-each for each in range(10)]


def test_what_a_detached_actor_puts_outlives_the_driver(address):
    class Keeper:
        def put(self):
            self.ref = shoal.put(bytes(MIB), copies=2)

        def size(self):
            return len(shoal.get(self.ref))

    options = {"name": "keeper of copies", "namespace": "copies"}
    shoal.get(shoal.remote(Keeper).options(lifetime="detached", **options).remote().put.remote())
    shoal.shutdown()
    shoal.init(address)
    keeper = shoal.get_actor(**options)
    shoal.get(keeper.put.remote(), timeout=PATIENCE_S)
    assert shoal.get(keeper.size.remote(), timeout=PATIENCE_S) == MIB
    shoal.kill(keeper)


@pytest.mark.parametrize(
    ("copies", "error"),
    [(0, ValueError), (-1, ValueError), (2**70, ValueError)]
    + [(each, TypeError) for each in ("2", 2.0, 1.0, None, True)],
)
def test_a_bad_number_is_refused(copies, error):
    with pytest.raises(error, match="copies must be"):
        shoal.put(1, copies=copies)
