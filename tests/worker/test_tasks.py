import asyncio
import ctypes
import functools
import os
import signal
import sys
import threading
import time
from collections import Counter

import numpy as np
import pytest

import shoal
from shoal import exceptions
from steering import PATIENCE_S, eventually, is_alive

pytestmark = pytest.mark.usefixtures("local")


@shoal.remote
def call(function, *args, **kwargs):
    return function(*args, **kwargs)


def same(value):
    return value


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


def hold_the_gil(fifo):
    """Until someone opens the other end."""
    ctypes.PyDLL(None).open(os.fsencode(fifo), os.O_RDONLY)


def teach_that_calls_are_short():
    shoal.get([call.remote(same, n) for n in range(400)])


def test_top_level_references_are_resolved_and_nested_ones_are_not():
    one, two = shoal.put(1), call.remote(same, 2)
    got = shoal.get(call.remote(lambda a, b, c: (a, b, c), one, [one], c=two))
    assert got == (1, [one], 2)


def test_large_arguments_mix_with_references():
    big = np.arange(100_000)
    ref = call.remote(lambda a, b, c: int(a.sum()) + b + c, big, shoal.put(1), c=shoal.put(2))
    assert shoal.get(ref) == big.sum() + 3


def test_a_keyword_named_self_reaches_the_function():
    assert shoal.get(shoal.remote(lambda self: self).remote(self=3)) == 3


def test_builtins_and_partials_can_be_remote():
    assert shoal.get(shoal.remote(len).remote("abc")) == 3
    assert shoal.get(shoal.remote(functools.partial(pow, 2)).remote(5)) == 32


def test_a_function_that_names_a_shoal_module_can_be_sent():
    assert shoal.util.get_current_placement_group() is None
    assert shoal.get(call.remote(lambda: shoal.util.get_current_placement_group())) is None


def test_a_function_that_captures_megabytes_is_sent_through_the_store():
    table = np.arange(1_000_000)
    look_up = shoal.remote(lambda index: int(table[index]))
    assert shoal.get([look_up.remote(n) for n in range(20)]) == list(range(20))


def test_a_recursive_function_runs_deeper_than_there_are_cpus():
    @shoal.remote
    def depth(n):
        return 0 if n == 0 else 1 + shoal.get(depth.remote(n - 1))

    assert shoal.get(depth.remote(12)) == 12


def test_num_returns_gives_that_many_references():
    assert shoal.get(call.options(num_returns=3).remote(same, "abc")) == ["a", "b", "c"]
    assert call.options(num_returns=0).remote(same, None) is None
    with pytest.raises(ValueError, match="gave 1 values, but num_returns=2"):
        shoal.get(call.options(num_returns=2).remote(same, "a"))


def test_a_long_chain_passes_its_value_and_its_error_without_recursion():
    add = shoal.remote(lambda n: n + 1)
    good, bad = 0, add.remote("text")
    for _ in range(3000):
        good, bad = add.remote(good), add.remote(bad)
    assert shoal.get(good) == 3000
    with pytest.raises(TypeError, match="can only concatenate"):
        shoal.get(bad)


def test_get_raises_an_error_without_waiting_for_the_rest(gate):
    with pytest.raises(ZeroDivisionError):
        shoal.get([call.remote(gate.wait), call.remote(divmod, 1, 0)], timeout=PATIENCE_S)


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


def test_tasks_queued_behind_one_that_holds_the_gil_are_taken_back(tmp_path, log):
    os.mkfifo(fifo := tmp_path / "fifo")
    teach_that_calls_are_short()
    stuck = call.remote(hold_the_gil, fifo)
    try:
        shoal.get([call.remote(log.add, n) for n in range(300)], timeout=PATIENCE_S)
    finally:
        os.close(os.open(fifo, os.O_WRONLY))
    shoal.get(stuck)
    assert sorted(map(int, log.lines())) == list(range(300))


def test_a_crash_is_charged_only_to_the_task_that_had_started(log):
    def crash_once_at_150(n):
        log.add(n)
        if n == 150 and log.lines().count("150") == 1:
            crash()
        return n

    teach_that_calls_are_short()
    refs = [call.remote(crash_once_at_150, n) for n in range(300)]
    assert shoal.get(refs) == list(range(300))
    assert [line for line, times in Counter(log.lines()).items() if times > 1] == ["150"]


def test_a_task_that_always_crashes_says_how_after_its_retries(log):
    with pytest.raises(exceptions.WorkerCrashedError, match="exited with status 7"):
        shoal.get(call.options(max_retries=2).remote(lambda: (log.add(), sys.exit(7))))
    assert len(log.lines()) == 3


def test_a_task_s_own_child_process_ends_with_its_worker(log):
    def fork_and_crash():
        if not (pid := os.fork()):
            time.sleep(600)
        log.add(pid)
        crash()

    with pytest.raises(exceptions.WorkerCrashedError):
        shoal.get(call.options(max_retries=0).remote(fork_and_crash), timeout=PATIENCE_S)
    eventually(lambda: not is_alive(int(log.lines()[0])))


def test_multiprocessing_works_inside_a_task():
    def use_a_pool():
        import multiprocessing

        with multiprocessing.get_context("fork").Pool(2) as pool:
            return pool.map(abs, [-1, -2])

    assert shoal.get(call.remote(use_a_pool)) == [1, 2]
    assert shoal.get(call.remote(same, 3)) == 3


@pytest.mark.parametrize("force", [False, True])
def test_cancel_ends_a_running_task_and_does_not_retry_it(log, force):
    ref = call.remote(lambda: (log.add(), time.sleep(600)))
    log.wait_for(1)
    shoal.cancel(ref, force=force)
    with pytest.raises(exceptions.TaskCancelledError):
        shoal.get(ref, timeout=PATIENCE_S)
    assert len(log.lines()) == 1


def test_cancel_reaches_a_task_s_children(log):
    def child():
        try:
            log.add("started")
            time.sleep(600)
        finally:
            log.add("interrupted")

    parent = call.remote(lambda: shoal.get(call.remote(child)))
    log.wait_for(1)
    shoal.cancel(parent)
    assert log.wait_for(2) == ["started", "interrupted"]


def test_a_borrower_can_cancel_a_queued_task():
    never = call.options(resources={"missing": 1}).remote(same, 1)
    shoal.get(call.remote(lambda refs: shoal.cancel(refs[0]), [never]))
    with pytest.raises(exceptions.TaskCancelledError):
        shoal.get(never, timeout=PATIENCE_S)


def test_many_threads_call_and_get_at_once():
    results = {}

    def work(first):
        results[first] = [shoal.get(call.remote(same, first + n)) for n in range(100)]

    threads = [threading.Thread(target=work, args=(1000 * n,)) for n in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {1000 * n: list(range(1000 * n, 1000 * n + 100)) for n in range(6)}


def test_references_can_be_awaited_and_made_futures():
    async def gather():
        return await asyncio.gather(call.remote(same, 1), call.remote(np.ones, 100_000))

    small, large = asyncio.run(gather())
    assert (small, large.sum()) == (1, 100_000)
    assert call.remote(same, 2).future().result(PATIENCE_S) == 2
    assert isinstance(call.remote(divmod, 1, 0).future().exception(PATIENCE_S), ZeroDivisionError)


def test_a_variable_that_python_reads_at_start_takes_effect():
    hashed = call.options(runtime_env={"env_vars": {"PYTHONHASHSEED": "0"}})
    assert shoal.get(hashed.remote(lambda: sys.flags.hash_randomization)) == 0


def test_a_task_knows_its_own_context():
    def look():
        context = shoal.get_runtime_context()
        return context.get_task_id(), context.get_task_name(), context.get_assigned_resources()

    ref = call.options(name="looker", num_cpus=2).remote(look)
    assert shoal.get(ref) == (ref.task_id().hex(), "looker", {"CPU": 2.0})
    assert shoal.get_runtime_context().get_task_id() is None


def test_no_placement_group_takes_a_child_out_of_its_parent_s():
    where = shoal.remote(lambda: shoal.util.get_current_placement_group())

    @shoal.remote
    def parent():
        return shoal.get([where.remote(), where.options(placement_group=None).remote()])

    group = shoal.util.placement_group([{"CPU": 1}])
    captured = parent.options(placement_group=group, placement_group_capture_child_tasks=True)
    assert shoal.get(captured.remote()) == [group, None]
    shoal.util.remove_placement_group(group)


def test_a_crash_in_native_code_prints_where_it_was(capsys):
    @shoal.remote(max_retries=0)
    def crash_here():
        os.kill(os.getpid(), signal.SIGSEGV)

    with pytest.raises(exceptions.WorkerCrashedError, match="SIGSEGV"):
        shoal.get(crash_here.remote())
    seen = []
    eventually(lambda: seen.append(capsys.readouterr().err) or "in crash_here" in "".join(seen))


def test_a_function_with_a_cache_travels_by_value_and_keeps_one():
    @functools.lru_cache(maxsize=50)
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    value, info = shoal.get(call.remote(lambda: (fibonacci(30), tuple(fibonacci.cache_info()))))
    assert (value, info) == (832040, (28, 31, 50, 31))
