"""With a threshold of 0, any worker that is large enough to matter is one too many."""

import time
from types import SimpleNamespace

import pytest

import shoal
from shoal import exceptions
from shoal.node.leases import Lease
from shoal.node.memory_monitor import _dispensability
from steering import PATIENCE_S


@pytest.fixture
def short_of_memory(disconnected):
    settings = {"memory_usage_threshold": 0, "memory_monitor_refresh_ms": 20}
    shoal.init(num_cpus=2, _system_config=settings)


def hoard(log):
    log.add()
    held = bytearray(b"x") * 100 * 2**20
    time.sleep(600)
    return held


def test_a_task_is_killed_retried_and_in_the_end_told_who_used_the_memory(short_of_memory, log):
    ref = shoal.remote(max_retries=1, name="hoarder")(hoard).remote(log)
    with pytest.raises(exceptions.OutOfMemoryError, match=r"largest users:\n  \d+ MiB: hoarder"):
        shoal.get(ref, timeout=PATIENCE_S)
    assert len(log.lines()) == 2


def test_a_killed_task_that_needs_less_next_time_succeeds(short_of_memory, log):
    modest = shoal.remote(lambda: "done" if log.lines() else hoard(log))
    assert shoal.get(modest.remote(), timeout=PATIENCE_S) == "done"


def test_an_actor_that_is_killed_for_memory_says_so(short_of_memory, log):
    actor = shoal.remote(type("Actor", (), {})).remote()
    with pytest.raises(exceptions.ActorDiedError, match="running out of memory") as raised:
        shoal.get(actor.__ray_call__.remote(lambda _: hoard(log)), timeout=PATIENCE_S)
    assert isinstance(raised.value, exceptions.OutOfMemoryError)


def test_the_newest_task_that_can_be_retried_goes_first():
    def worker(retriable, granted_at):
        lease = Lease.__new__(Lease)
        lease.request, lease.granted_at = SimpleNamespace(retriable=retriable), granted_at
        return SimpleNamespace(tenant=lease)

    old, new, newest_but_final = worker(True, 1), worker(True, 2), worker(False, 3)
    assert sorted([newest_but_final, old, new], key=_dispensability) == [new, old, newest_but_final]
