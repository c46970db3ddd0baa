"""`put(value, _owner=actor)`."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import shoal
from shoal import exceptions
from shoal.model.settings import MIB
from shoal.util.state import list_objects
from steering import PATIENCE_S, eventually, is_alive

SIZES = [1, 2 * MIB]


@shoal.remote
class Actor:
    def __init__(self, first=lambda: None):
        self.made = first()

    def call(self, function, *args):
        return function(*args)

    def what_it_made(self):
        return self.made


def end(actor):
    pid = shoal.get(actor.call.remote(os.getpid))
    shoal.kill(actor)
    eventually(lambda: not is_alive(pid))


def error_of(ref):
    try:
        shoal.get(ref, timeout=PATIENCE_S)
    except exceptions.RayError as error:
        return type(error)


@pytest.mark.parametrize("size", SIZES)
def test_it_outlives_the_process_that_put_it_with_the_references_inside(size):
    def put(keeper, given):
        inner = shoal.put(bytes(size), _owner=keeper)
        return [shoal.put([inner, *given, bytes(size)], _owner=keeper)]

    keeper, putter = Actor.remote(), Actor.remote()
    (ref,) = shoal.get(putter.call.remote(put, keeper, [shoal.put(bytes(MIB))]))
    end(putter)
    inner, given, data = shoal.get(ref)
    assert shoal.get([inner, given]) == [data, bytes(MIB)]
    assert shoal.get(keeper.call.remote(len, inner)) == size


@pytest.mark.parametrize("size", SIZES)
def test_it_is_lost_with_the_actor(size):
    keeper = Actor.remote()
    ref = shoal.put(bytes(size), _owner=keeper)
    assert shoal.get(ref) == bytes(size)
    end(keeper)
    eventually(lambda: error_of(ref) is exceptions.OwnerDiedError)


def test_it_is_freed_with_its_last_reference_and_lets_go_of_those_inside():
    def listed():
        return ids & {each.object_id for each in list_objects(limit=10_000)}

    keeper, inner = Actor.remote(), shoal.put(bytes(MIB))
    ref = shoal.put([inner], _owner=keeper)
    ids = {inner.hex(), ref.hex()}
    del inner
    assert listed() == ids
    del ref
    eventually(lambda: not listed())


def test_a_busy_actor_takes_it(gate, log):
    keeper = Actor.remote()
    busy = keeper.call.remote(lambda: (log.add(), gate.wait()))
    log.wait_for(1)
    assert shoal.get(shoal.put(7, _owner=keeper)) == 7
    assert not shoal.wait([busy], timeout=0)[0]


def test_it_waits_for_an_actor_that_is_starting(gate, log):
    keeper = Actor.remote(lambda: (log.add(), gate.wait()))
    with ThreadPoolExecutor(1) as pool:
        put = pool.submit(shoal.put, 7, _owner=keeper)
        log.wait_for(1)
        assert shoal.get(shoal.put(8)) == 8 and not put.done()
        gate.open()
        assert shoal.get(put.result(PATIENCE_S)) == 7


def test_an_actor_that_restarts_takes_it_in_its_next_life():
    keeper = Actor.options(max_restarts=1).remote()
    before, pid = shoal.put(1, _owner=keeper), shoal.get(keeper.call.remote(os.getpid))
    os.kill(pid, 9)
    eventually(lambda: not is_alive(pid))
    assert shoal.get(shoal.put(2, _owner=keeper)) == 2
    eventually(lambda: error_of(before) is exceptions.OwnerDiedError)


def test_an_actor_can_name_itself_in_its_constructor():
    keeper = Actor.remote(lambda: [shoal.put(7, _owner=shoal.get_runtime_context().current_actor)])
    assert shoal.get(shoal.get(keeper.what_it_made.remote(), timeout=PATIENCE_S)) == [7]


def test_the_owner_must_be_a_living_actor():
    killed, broken = Actor.remote(), Actor.remote(lambda: 1 / 0)
    end(killed)
    for actor, cause in (killed, "killed"), (broken, "ZeroDivisionError"):
        with pytest.raises(exceptions.ActorDiedError, match=cause):
            shoal.put(1, _owner=actor)
    with pytest.raises(TypeError, match="_owner must be an actor's handle"):
        shoal.put(1, _owner=Actor)
