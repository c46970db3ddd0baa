import asyncio
import functools
import os
import pickle
import signal
import time

import numpy as np
import pytest

import shoal
from shoal import exceptions
from steering import PATIENCE_S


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


def fail_at_two(item):
    if item == 2:
        raise KeyError(item)


@pytest.mark.parametrize("retried", [False, True])
@pytest.mark.parametrize("num_returns", [4, "dynamic"])
def test_what_was_yielded_before_an_error_stays_good(num_returns, retried):
    @shoal.remote(num_returns=num_returns, retry_exceptions=retried, max_retries=1)
    def make():
        yield np.ones(10**5)
        yield [shoal.put(np.ones(10**5))]
        raise KeyError(shoal.put(np.ones(10**5)))

    result = make.remote()
    stored, nested, *rest = result if num_returns == 4 else shoal.get(result)
    assert shoal.get(stored).sum() == shoal.get(shoal.get(nested)[0]).sum() == 10**5
    assert len(rest) == (2 if num_returns == 4 else 1)
    for ref in rest:
        with pytest.raises(KeyError) as raised:
            shoal.get(ref)
        assert shoal.get(raised.value.args[0]).sum() == 10**5


def test_only_the_values_that_a_generator_left_out_are_errors():
    first, second = each.options(num_returns=2).remote([1])
    assert shoal.get(first) == 1
    with pytest.raises(ValueError, match="gave 1 values"):
        shoal.get(second)


def test_a_retry_that_fails_sooner_does_not_hide_its_error_behind_earlier_items(log):
    def fail_sooner_each_time(item):
        log.add()
        fail_at_two(item if len(log.lines()) <= 3 else item + 1)

    retried = each.options(num_returns="dynamic", retry_exceptions=True, max_retries=1)
    with pytest.raises(KeyError):
        shoal.get(retried.remote(range(4), fail_sooner_each_time))


def test_a_generator_with_a_fixed_number_of_returns_can_be_interrupted(log):
    refs = each.options(num_returns=2).remote([1, 2], lambda _: (log.add(), time.sleep(600)))
    log.wait_for(1)
    shoal.cancel(refs[0])
    with pytest.raises(exceptions.TaskCancelledError):
        shoal.get(refs[1], timeout=PATIENCE_S)


@shoal.remote
class Source:
    async def endless(self):
        while True:
            yield time.sleep(0.001)

    async def broken(self):
        yield 1
        raise KeyError("the second")


def test_an_async_generator_that_never_awaits_holds_up_no_other_call():
    source = Source.remote()
    next(source.endless.remote())
    assert shoal.get(source.__ray_ready__.remote(), timeout=PATIENCE_S)
    shoal.kill(source)


def test_what_an_async_generator_yielded_before_an_error_stays_good():
    first, second = Source.remote().broken.options(num_returns=2).remote()
    assert shoal.get(first) == 1
    with pytest.raises(KeyError, match="the second"):
        shoal.get(second)


def test_polling_gives_nil_until_an_item_comes_and_the_error_after_the_last(gate):
    def fail_at_two(item):
        gate.wait()
        assert item < 2

    stream = each.remote([1, 2], fail_at_two)
    assert stream._next_sync(0).is_nil() and stream._next_sync(0.01).is_nil()
    with pytest.raises(ValueError, match="nil ObjectRef"):
        shoal.get(stream._next_sync(0))
    gate.open()
    shoal.wait([stream._generator_ref])
    assert not stream._stream_exhausted()
    assert shoal.get(stream._next_sync(0)) == 1
    assert stream._stream_exhausted() and not stream.is_finished()
    with pytest.raises(AssertionError):
        shoal.get(stream._next_sync(0))
    with pytest.raises(StopIteration):
        stream._next_sync(0)


def test_a_yield_gives_the_time_that_its_value_took_to_store():
    def inner():
        stats = yield np.ones(100_000)
        yield stats.object_creation_dur_s > 0

    @shoal.remote
    def outer():
        yield from [[1], [2]]  # which cannot be sent anything
        yield from inner()

    one, two, _, was_told = shoal.get(list(outer.remote()))
    assert (one, two, was_told) == ([1], [2], True)


def test_hundreds_of_items_arrive_and_then_a_wait_sees_the_end():
    stream = each.remote(range(300))
    assert shoal.wait([stream])[0] == [stream] and stream.next_ready()
    assert [shoal.get(ref) for ref in stream] == list(range(300))
    assert shoal.wait([stream], timeout=0)[0] == [stream] and not stream.next_ready()
    assert type(stream) is shoal.ObjectRefGenerator
    with pytest.raises(TypeError, match="cannot be passed to another process"):
        pickle.dumps(stream)


def test_a_wait_does_not_see_a_generator_until_it_has_an_item(gate):
    stream = each.remote([1], lambda _: gate.wait())
    assert shoal.wait([stream], timeout=0.01) == ([], [stream])
    gate.open()
    assert shoal.wait([stream], timeout=PATIENCE_S) == ([stream], [])


def test_a_generator_stays_finished_when_its_end_is_freed():
    stream = each.remote([1])
    assert len(list(stream)) == 1
    shoal.internal.free(stream.completed())
    assert shoal.wait([stream], timeout=PATIENCE_S)[0] == [stream]
    list(stream)
    assert stream.is_finished()


def test_a_generator_is_held_back_until_it_is_dropped(log):
    stream = each.options(_generator_backpressure_num_objects=2).remote(range(50), log.add)
    log.wait_for(2)
    assert shoal.get(next(stream)) == 0
    log.wait_for(3)
    completed = stream.completed()
    assert not shoal.wait([completed], timeout=0.2)[0]
    assert len(log.lines()) == 3
    del stream
    shoal.get(completed)
    assert len(log.lines()) == 50
