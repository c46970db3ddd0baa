import asyncio
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shoal
from shoal import exceptions
from shoal.model.settings import MIB
from shoal.util.state import list_objects
from steering import PATIENCE_S, eventually


@shoal.remote
def call(function, *args, **kwargs):
    return function(*args, **kwargs)


def same(value):
    return value


@shoal.remote
def echo(value):
    return value


@pytest.mark.parametrize("size", [0, 2000, 50_000, 150_000, 5 * MIB + 1, 70 * MIB])
def test_values_of_every_size_go_both_ways(size):
    array = np.random.default_rng(size).integers(0, 256, size, np.uint8)
    value = {"array": array, "text": "é" * (size // 50), "fortran": np.ones((9, 7), order="F")}
    for ref in (shoal.put(value), echo.remote(value)):
        back = shoal.get(ref)
        assert np.array_equal(back["array"], array) and back["text"] == value["text"]
        assert not back["array"].flags.writeable


def test_a_value_is_copied_at_the_call():
    array = np.zeros(MIB)
    refs = [shoal.put(array), echo.remote(array)]
    array += 1
    assert [each.sum() for each in shoal.get(refs)] == [0, 0]


def test_references_made_by_workers_outlive_the_value_that_brought_them():
    make = shoal.remote(lambda: [shoal.put(np.ones(MIB)), shoal.put(7), echo.remote(8)])
    large, small, later = shoal.get(make.remote())
    assert shoal.get(echo.remote(large)).sum() == MIB
    assert shoal.wait([large], timeout=0)[0] == [large]
    assert shoal.get([small, later]) == [7, 8]
    assert shoal.get(echo.remote([large]))[0] is large
    assert pickle.loads(pickle.dumps(large)) is large


def test_a_small_value_keeps_the_references_inside_it_alive():
    outer = shoal.put([shoal.put(np.ones(MIB))])
    reader = shoal.remote(lambda boxed: shoal.get(shoal.get(boxed[0])[0]).sum())
    result = reader.remote([outer])
    del outer
    assert shoal.get(result) == MIB


def test_get_times_out_and_the_task_goes_on(gate):
    ref = call.remote(gate.wait)
    for timeout in (-0.5, 0, 0.05):
        with pytest.raises(exceptions.GetTimeoutError):
            shoal.get(ref, timeout=timeout)
    gate.open()
    assert shoal.get(ref) is None


def test_polling_with_no_timeout_sees_the_result():
    ref = call.remote(same, 1)
    assert eventually(lambda: shoal.wait([ref], timeout=0)[0]) == [ref]


def test_wait_keeps_the_order_and_returns_no_more_than_asked(gate):
    slow, quick = call.remote(gate.wait), [shoal.put(n) for n in range(3)]
    refs = [quick[0], slow, quick[1], quick[2]]
    assert shoal.wait(refs, num_returns=2) == (quick[:2], [slow, quick[2]])


def test_a_timeout_counts_what_is_late_and_spares_what_is_ready(gate):
    slow, quick = call.remote(gate.wait), echo.remote(np.ones(MIB))
    assert shoal.wait([slow, quick]) == ([quick], [slow])
    with pytest.raises(exceptions.GetTimeoutError, match=r"1 of 2 objects .* after 0.05 s"):
        shoal.get([quick, slow], timeout=0.05)
    assert shoal.wait([slow], timeout=0.01) == ([], [slow])
    assert shoal.get(quick, timeout=0).sum() == MIB


@pytest.mark.parametrize("size", [1, MIB])
def test_a_value_that_cannot_be_unpickled_says_why(size):
    class Broken:
        def __reduce__(self):
            return divmod, (1, 0)

    with pytest.raises(exceptions.RaySystemError, match=r"cannot be unpickled.*ZeroDivision"):
        shoal.get(shoal.put([bytes(size), Broken()]))


def test_dropped_objects_leave_the_store():
    def stored_bytes():
        return sum(
            each.object_size for each in list_objects(limit=10_000) if each.object_size >= 20 * MIB
        )

    gc.collect()
    refs = [shoal.put(bytes(20 * MIB)), echo.remote(bytes(20 * MIB))]
    shoal.wait(refs, num_returns=2)
    assert stored_bytes() >= 40 * MIB
    del refs
    eventually(lambda: not stored_bytes())


def test_a_freed_object_says_so():
    for ref in (shoal.put(1), shoal.put(bytes(MIB))):
        shoal.internal.free(ref)
        with pytest.raises(exceptions.ObjectFreedError):
            shoal.get(ref)


def test_references_can_be_awaited_and_made_futures():
    async def gather():
        return await asyncio.gather(call.remote(same, 1), call.remote(np.ones, 100_000))

    small, large = asyncio.run(gather())
    assert (small, large.sum()) == (1, 100_000)
    assert call.remote(same, 2).future().result(PATIENCE_S) == 2
    assert isinstance(call.remote(divmod, 1, 0).future().exception(PATIENCE_S), ZeroDivisionError)


def test_an_await_raises_the_task_s_error_and_can_be_given_up(gate):
    async def main():
        with pytest.raises(ZeroDivisionError):
            await call.remote(divmod, 1, 0)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(call.remote(gate.wait), 0.01)

    asyncio.run(main())


def test_threads_share_the_connection():
    def work(seed):
        array = np.full(MIB // 4, seed)
        return all(shoal.get(echo.remote(shoal.put(array)))[-1] == seed for _ in range(5))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(6)))


def test_a_reference_of_an_earlier_connection_is_refused(address):
    old = shoal.put(1)
    shoal.shutdown()
    shoal.init(address)
    never = echo.options(resources={"missing": 1}).remote(1)
    for use in (
        shoal.get,
        echo.remote,
        shoal.cancel,
        shoal.explain,
        shoal.internal.free,
        pickle.dumps,
        lambda ref: shoal.wait([ref, never], num_returns=2),
    ):
        with pytest.raises(ValueError, match=r"made before shoal.shutdown\(\).* is gone"):
            use(old)
    shoal.cancel(never)
