"""References to a generator's items before they come, as Ray Serve takes them."""

import asyncio
import threading

import pytest

import shoal
from shoal.exceptions import ActorDiedError, ObjectLostError, TaskCancelledError
from steering import PATIENCE_S, eventually

pytestmark = pytest.mark.usefixtures("local")


@shoal.remote
class Source:
    async def items(self, gate, *later):
        yield "first"
        await asyncio.to_thread(gate.wait)
        for item in later:
            if isinstance(item, Exception):
                raise item
            yield item


def foresee(gate, *later):
    source = Source.remote()
    items = source.items.remote(gate, *later)
    assert shoal.get(next(items)) == "first"
    (ref,) = items._get_next_ref_n(1)
    return source, items, ref


@pytest.mark.parametrize("size", [1, 2**20])
def test_an_item_can_be_passed_on_before_it_is_made(gate, size):
    _source, items, ref = foresee(gate, b"x" * size, "third")
    length, made = shoal.remote(lambda data: len(data)).remote(ref), threading.Event()
    ref._on_ready(lambda _: made.set())
    ref._on_ready(lambda _: pytest.fail("it was cancelled"))()
    assert not made.is_set()
    gate.open()
    assert shoal.get(length) == size
    assert made.wait(PATIENCE_S)
    items._consume_next_ref_n(1)
    assert [shoal.get(each) for each in items] == ["third"]
    object_id, is_referenced = ref.binary(), shoal.lifecycle.connected().node_access.is_referenced
    del ref, length
    eventually(lambda: not is_referenced(object_id))


def test_a_reference_can_be_awaited_without_its_value(gate):
    _source, _items, ref = foresee(gate, KeyError())

    async def wait():
        waiting = asyncio.ensure_future(ref._ready())
        await asyncio.sleep(0)
        assert not waiting.done()
        gate.open()
        return await waiting

    assert asyncio.run(wait()) is ref


def test_an_item_comes_though_its_generator_is_dropped(gate):
    _source, items, ref = foresee(gate, "second")
    del items
    gate.open()
    assert shoal.get(ref) == "second"


@pytest.mark.parametrize(("later", "error"), [([KeyError()], KeyError), ([], ObjectLostError)])
def test_an_item_that_never_comes_is_an_error(gate, later, error):
    _source, _items, ref = foresee(gate, *later)
    gate.open()
    with pytest.raises(error):
        shoal.get(ref)


def test_an_item_has_the_error_of_its_actor_s_death_also_afterwards(gate):
    source, items, ref = foresee(gate, "second")
    shoal.kill(source)
    with pytest.raises(ActorDiedError):
        shoal.get(ref)
    with pytest.raises(ActorDiedError):
        shoal.get(items._get_next_ref_n(1))


def test_an_item_is_cancelled_with_its_generator(gate):
    _source, items, ref = foresee(gate, "second")
    shoal.cancel(items)
    with pytest.raises(TaskCancelledError):
        shoal.get(ref)
