import asyncio
import functools
import os
import signal

import numpy as np
import pytest

import shoal
from shoal import exceptions
from steering import PATIENCE_S

pytestmark = pytest.mark.usefixtures("local")


@shoal.remote
def each(items, before=lambda item: None):
    for item in items:
        before(item)
        yield item


def test_small_and_stored_items_arrive_in_order():
    sizes = [1, 100_000, 2, 200_000]
    stream = each.remote([np.ones(size) for size in sizes])
    assert [len(shoal.get(ref)) for ref in stream] == sizes
    assert stream.is_finished()


def test_an_error_is_the_last_item():
    stream = each.remote([1, 0, 2], lambda item: 1 / item)
    first, second = stream
    assert shoal.get(first) == 1
    for ref in (second, stream.completed()):
        with pytest.raises(ZeroDivisionError):
            shoal.get(ref)


def test_a_generator_runs_no_further_ahead_than_its_backpressure(log):
    stream = each.options(_generator_backpressure_num_objects=2).remote(range(20), log.add)
    for taken, _ in enumerate(stream, 1):
        log.wait_for(min(taken + 2, 20))
        assert len(log.lines()) <= taken + 2


def test_a_dropped_generator_is_not_left_waiting(log):
    each.options(_generator_backpressure_num_objects=1).remote(range(5), log.add)
    assert log.wait_for(5) == list("01234")


def test_a_retried_generator_yields_each_item_once(log):
    def crash_once_at_3(item):
        if item == 3 and not log.lines():
            log.add()
            os.kill(os.getpid(), signal.SIGKILL)

    stream = each.options(_generator_backpressure_num_objects=1).remote(range(6), crash_once_at_3)
    assert [shoal.get(ref) for ref in stream] == list(range(6))


def test_a_generator_held_by_backpressure_can_be_cancelled():
    stream = each.options(_generator_backpressure_num_objects=1).remote(range(10))
    next(stream)
    shoal.cancel(stream)
    with pytest.raises(exceptions.TaskCancelledError):
        shoal.get(stream.completed(), timeout=PATIENCE_S)


def test_a_fixed_number_of_returns_may_be_yielded_even_if_it_is_one():
    assert shoal.get(each.options(num_returns=1).remote("a")) == "a"
    assert shoal.get(each.options(num_returns=2).remote("ab")) == ["a", "b"]


def test_dynamic_returns_are_one_reference_to_many():
    refs = shoal.get(each.options(num_returns="dynamic").remote("abc"))
    assert shoal.get(list(refs)) == ["a", "b", "c"]


def test_an_async_actor_s_generator_is_read_with_async_for():
    @shoal.remote
    class Source:
        async def count(self, n):
            for item in range(n):
                await asyncio.sleep(0)
                yield item

    async def read():
        limited = Source.remote().count.options(_generator_backpressure_num_objects=2)
        return [await ref async for ref in limited.remote(30)]

    assert asyncio.run(read()) == list(range(30))


def test_a_decorated_generator_method_streams():
    def logged(method):
        return functools.wraps(method)(lambda self: method(self))

    @shoal.remote
    class Source:
        @logged
        def items(self):
            yield from "ab"

    assert [shoal.get(ref) for ref in Source.remote().items.remote()] == ["a", "b"]
