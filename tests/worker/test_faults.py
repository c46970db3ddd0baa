"""An exception in the runtime's own handlers never leaves a `get` waiting."""

import sys
import time

import pytest

import shoal
from shoal.exceptions import RaySystemError
from shoal.wire.messages.calls import Reply
from shoal.worker.session import session
from steering import PATIENCE_S


@pytest.fixture(autouse=True)
def _cluster(disconnected):
    shoal.init("local", num_cpus=2, include_dashboard=False)


@shoal.remote
def square(n):
    return n * n


def fail_once(handler):
    failures = [KeyError("planted")]

    def handle(*args):
        if failures:
            raise failures.pop()
        return handler(*args)

    return handle


@pytest.mark.parametrize("reader", ["the caller", "the background thread"])
def test_replies_that_met_a_fault_are_made_again(reader, capfd):
    assert shoal.get([square.remote(n) for n in range(100)])[-1] == 99**2
    routes = session.backend.owner.routes
    routes[Reply] = fail_once(routes[Reply])
    refs = [square.remote(n) for n in range(500)]
    if reader == "the background thread":
        refs[-1].future().result(PATIENCE_S)
    assert shoal.get(refs, timeout=PATIENCE_S) == [n * n for n in range(500)]
    assert "KeyError: 'planted'" in capfd.readouterr().err


def test_a_fault_that_nothing_mends_ends_every_wait():
    ref = shoal.remote(time.sleep).remote(2 * PATIENCE_S)
    future = ref.future()
    session.backend.loop.call_from_thread(fail_once(None))
    with pytest.raises(RaySystemError, match="KeyError: 'planted'"):
        shoal.get(ref, timeout=PATIENCE_S)
    assert isinstance(future.exception(PATIENCE_S), RaySystemError)


def test_a_worker_with_such_a_fault_gives_its_task_to_another(log):
    @shoal.remote
    def work():
        log.add()
        if len(log.lines()) == 1:
            from shoal.worker.session import session

            session.backend.loop.call_from_thread(fail_once(None))
            time.sleep(2 * PATIENCE_S)
        return "done"

    assert shoal.get(work.remote(), timeout=PATIENCE_S) == "done"


def test_a_standard_output_that_raises_costs_no_result(monkeypatch):
    class Broken:
        def write(self, text):
            written.append(text)
            raise LookupError

    written = []
    monkeypatch.setattr(sys, "stdout", Broken())
    chatty = shoal.remote(lambda n: print(n) or bytes(200_000))
    while len(written) < 3:
        assert len(shoal.get(chatty.remote(1), timeout=PATIENCE_S)) == 200_000


def test_a_get_that_runs_out_of_stack_loses_nothing():
    def descend():
        try:
            descend()
        except RecursionError:
            values.append(shoal.get(refs[len(values)]))
            raise

    slow = shoal.remote(lambda n: time.sleep(0.002) or bytes([n]) * 200_000)
    refs, values = [slow.remote(n) for n in range(100)], []
    with pytest.raises(IndexError):
        descend()
    assert values == [bytes([n]) * 200_000 for n in range(100)]
