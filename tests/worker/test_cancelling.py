"""Cancels that land at an awkward moment."""

import os
import sys
import time

import pytest

import shoal
from shoal.exceptions import TaskCancelledError
from steering import PATIENCE_S


@pytest.fixture(autouse=True)
def _one_worker(disconnected):
    shoal.init("local", num_cpus=1, include_dashboard=False)


@shoal.remote(max_retries=0)
def call(function):
    return function()


def cancel_and_see_it_end(ref):
    shoal.cancel(ref)
    with pytest.raises(TaskCancelledError):
        shoal.get(ref, timeout=PATIENCE_S)


@pytest.mark.parametrize("import_s", [0.2, 2 * PATIENCE_S])
def test_a_cancel_in_an_import_leaves_later_tasks_a_whole_module(tmp_path, log, import_s):
    # Like a native module, it can be loaded only once in a process.
    (tmp_path / "fragile.py").write_text(
        "import builtins, time\n"
        "assert not hasattr(builtins, 'loaded'), 'cannot load module more than once'\n"
        "builtins.loaded = True\n"
        "builtins.meanwhile()\n"
        "ANSWER = 42\n"
    )

    def load(pause_s):
        def meanwhile():
            log.add()
            time.sleep(pause_s)

        sys.path.append(str(tmp_path))
        __import__("builtins").meanwhile = meanwhile
        return __import__("fragile").ANSWER

    ref = call.remote(lambda: (load(import_s), time.sleep(2 * PATIENCE_S)))
    log.wait_for(1)
    cancel_and_see_it_end(ref)
    assert shoal.get(call.remote(lambda: load(0))) == 42


def test_a_cancel_that_lands_in_a_finalizer_is_not_lost(log):
    class Slow:
        def __del__(self):
            log.add()
            time.sleep(0.2)

    def work():
        Slow()
        time.sleep(2 * PATIENCE_S)

    ref = call.remote(work)
    log.wait_for(1)
    cancel_and_see_it_end(ref)


def test_a_cancel_stops_a_task_that_is_nearly_always_inside_shoal(log):
    def churn():
        log.add()
        while True:
            shoal.get(shoal.put(1))

    for number in range(1, 41):
        ref = call.remote(churn)
        log.wait_for(number)
        cancel_and_see_it_end(ref)


def test_a_second_cancel_interrupts_a_task_that_caught_the_first(log):
    def stubborn():
        try:
            log.add(os.getpid())
            time.sleep(2 * PATIENCE_S)
        except KeyboardInterrupt:
            log.add()
            time.sleep(2 * PATIENCE_S)

    ref = call.remote(stubborn)
    (pid,) = log.wait_for(1)
    shoal.cancel(ref)
    log.wait_for(2)
    cancel_and_see_it_end(ref)
    assert shoal.get(call.remote(os.getpid)) == int(pid)
