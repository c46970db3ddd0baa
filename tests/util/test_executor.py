import asyncio
import concurrent.futures
import os
import threading

import numpy as np
import pytest

import shoal
from programs import run_script
from shoal.util import Executor
from steering import PATIENCE_S, eventually

pytestmark = pytest.mark.usefixtures("local")


def held(name, log, gate):
    log.add(name)
    gate.wait()
    return name


def test_calls_run_as_tasks_with_the_given_options():
    def resources():
        return shoal.get_runtime_context().get_assigned_resources()

    with Executor(num_cpus=2) as executor:
        assert list(executor.map(pow, range(50), [2] * 50)) == [n * n for n in range(50)]
        assert executor.submit(resources).result() == {"CPU": 2}
        assert executor.submit(dict, function=1, fn=2).result() == {"function": 1, "fn": 2}
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(abs, 1)


def test_errors_arrive_in_the_future_and_free_their_place():
    with Executor(1) as executor:
        futures = [executor.submit(divmod, 1, 0), executor.submit(id, threading.Lock())]
        assert executor.submit(abs, -1).result(PATIENCE_S) == 1
    assert isinstance(futures[0].exception(), ZeroDivisionError)
    assert isinstance(futures[1].exception(), TypeError)


def test_calls_beyond_max_workers_wait_and_can_be_cancelled(log, gate):
    with Executor(1) as executor:
        first, second, third = (executor.submit(held, name, log, gate) for name in "abc")
        log.wait_for(1)
        assert second.cancel()
        gate.open()
    assert (first.result(0), third.result(0), log.lines()) == ("a", "c", ["a", "c"])


def test_cancelling_interrupts_a_running_task(log, gate):
    executor = Executor(num_cpus=4)
    future = executor.submit(held, "a", log, gate)
    log.wait_for(1)
    executor.shutdown(cancel_futures=True)
    assert concurrent.futures.wait([future], 0).done == {future}
    assert shoal.get(shoal.remote(lambda: 1).remote(), timeout=PATIENCE_S) == 1


def test_a_call_that_waits_its_turn_has_its_arguments_as_they_were(log, gate):
    def look(array, same, value, inner):
        return int(array[0]), array is same, value, shoal.get(inner[0])[0]

    array, futures = np.zeros(50_000), []
    with Executor(1) as executor:
        executor.submit(held, "a", log, gate)
        for n in range(3):
            array[:] = n
            futures.append(
                executor.submit(look, array, array, shoal.put(n), inner=[shoal.put(array)])
            )
        gate.open()
    assert [each.result() for each in futures] == [(n, True, n, n) for n in range(3)]


def test_shutdown_waits_until_a_cancelled_task_has_cleaned_up(log, gate):
    def tidy():
        try:
            held("started", log, gate)
        finally:
            shoal.get(shoal.remote(log.add).remote("tidied"))

    executor = Executor()
    executor.submit(tidy)
    log.wait_for(1)
    executor.shutdown(cancel_futures=True)
    assert log.lines() == ["started", "tidied"]


def test_a_program_does_not_end_before_its_calls(tmp_path):
    source = """
        import pathlib, sys
        from shoal.util import Executor

        executor = Executor(1)
        for n in range(20):
            executor.submit(pathlib.Path(sys.argv[1], f"out-{n}").touch)
        executor.shutdown(wait=False)
        del executor
    """
    run_script(tmp_path, source, tmp_path)
    assert len(list(tmp_path.glob("out-*"))) == 20


def test_asyncio_can_use_it():
    async def pid():
        return await asyncio.get_running_loop().run_in_executor(Executor(), os.getpid)

    assert asyncio.run(pid()) != os.getpid()


def test_disconnecting_fails_what_is_left_and_starts_no_new_cluster(log, gate):
    executor = Executor(1)
    futures = [executor.submit(held, name, log, gate) for name in "ab"]
    log.wait_for(1)
    shoal.shutdown()
    eventually(lambda: all(future.done() for future in futures))
    assert all(future.exception() for future in futures)
    assert not shoal.is_initialized()
