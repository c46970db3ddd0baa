import ctypes
import functools
import os
import signal
import sys
import time
from collections import Counter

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


def test_a_recursive_function_runs_deeper_than_there_are_cpus():
    @shoal.remote
    def depth(n):
        return 0 if n == 0 else 1 + shoal.get(depth.remote(n - 1))

    assert shoal.get(depth.remote(12)) == 12


def test_a_long_chain_passes_its_value_and_its_error_without_recursion():
    add = shoal.remote(lambda n: n + 1)
    good, bad = 0, add.remote("text")
    for _ in range(3000):
        good, bad = add.remote(good), add.remote(bad)
    assert shoal.get(good) == 3000
    with pytest.raises(TypeError, match="can only concatenate"):
        shoal.get(bad)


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


def test_a_variable_that_python_reads_at_start_takes_effect():
    hashed = call.options(runtime_env={"env_vars": {"PYTHONHASHSEED": "0"}})
    assert shoal.get(hashed.remote(lambda: sys.flags.hash_randomization)) == 0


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
