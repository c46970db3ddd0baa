"""With a threshold of 0, any worker that is large enough to matter is one too many."""

import shlex
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest
from msgspec import msgpack

import shoal
from shoal import exceptions
from shoal.job_submission import JobSubmissionClient
from shoal.lifecycle import connected
from shoal.node.memory_monitor import MemoryMonitor
from shoal.util import state
from shoal.wire.messages.guard import Killing, Rank, Roster, Shortage, User
from steering import PATIENCE_S, eventually

NODE = SimpleNamespace(name="node", id=b"node")
NO_SESSIONS = SimpleNamespace(processes={})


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
    kills = [("kind", "=", "MEMORY_KILL")]
    eventually(lambda: len(state.list_cluster_events(filters=kills)) >= 2)
    last = state.list_cluster_events(filters=kills)[-1]
    assert last.severity == "ERROR"
    assert last.message.startswith("hoarder (pid ") and "running out of memory" in last.message
    assert last.job_id == shoal.get_runtime_context().get_job_id()


def test_a_killed_task_that_needs_less_next_time_succeeds(short_of_memory, log):
    modest = shoal.remote(lambda: "done" if log.lines() else hoard(log))
    assert shoal.get(modest.remote(), timeout=PATIENCE_S) == "done"


def test_an_actor_that_is_killed_for_memory_says_so(short_of_memory, log):
    actor = shoal.remote(type("Actor", (), {})).remote()
    with pytest.raises(exceptions.ActorDiedError, match="running out of memory") as raised:
        shoal.get(actor.__ray_call__.remote(lambda _: hoard(log)), timeout=PATIENCE_S)
    assert isinstance(raised.value, exceptions.OutOfMemoryError)


HOARD = "import time; held = bytearray(b'x') * 100 * 2**20; time.sleep(600)"


@pytest.mark.parametrize("detach", ["", "setsid -f"], ids=["child", "daemon"])
def test_a_task_answers_for_what_it_has_started(short_of_memory, detach):
    @shoal.remote(max_retries=0)
    def starter():
        subprocess.run(f"{detach} {shlex.join([sys.executable, '-c', HOARD])}", shell=True)
        time.sleep(600)

    with pytest.raises(exceptions.OutOfMemoryError, match=r"starter \(pid \d+, with \d that it"):
        shoal.get(starter.remote(), timeout=PATIENCE_S)


def test_a_guard_that_was_killed_is_replaced(short_of_memory, log):
    agent = psutil.Process(connected().membership.node.pid)
    (guard,) = (child for child in agent.children() if child.name() == "shoal-guard")
    guard.kill()
    with pytest.raises(exceptions.OutOfMemoryError):
        shoal.get(shoal.remote(max_retries=0)(hoard).remote(log), timeout=PATIENCE_S)


def test_a_job_whose_entrypoint_is_killed_says_why(disconnected):
    settings = {"memory_usage_threshold": 0, "memory_monitor_refresh_ms": 20}
    client = JobSubmissionClient(f"http://{shoal.init(_system_config=settings).dashboard_url}")
    job = client.submit_job(entrypoint=shlex.join([sys.executable, "-c", HOARD]))
    eventually(lambda: client.get_job_status(job).is_terminal())
    message = client.get_job_info(job).message
    assert "running out of memory" in message and "largest users" in message


@pytest.mark.parametrize(
    ("files", "used", "refused"), [(900, 970, True), (900, 500, False), (50, 970, False)]
)
def test_no_worker_starts_while_files_fill_the_memory(monkeypatch, files, used, refused):
    monkeypatch.setattr("shoal.node.memory_monitor.memory_usage", lambda: (used, 1000))
    pool, store = SimpleNamespace(by_link={}), SimpleNamespace(memory_bytes=lambda: 0)
    monitor = MemoryMonitor(NODE, pool, store, list, NO_SESSIONS, id)
    killing = Killing(User(1, "writer", 0, 0, 0), False, [], 970, 950, 1000, files)
    monitor.on_packet(msgpack.encode(killing), print)
    assert ("/dev/shm" in pool.memory_refusal()) == refused


def test_a_preloader_goes_before_any_work_does():
    pool, store = SimpleNamespace(by_link={}), SimpleNamespace(give_back_memory=int)
    replies = []
    MemoryMonitor(None, pool, store, lambda: [7], NO_SESSIONS, id).on_packet(
        msgpack.encode(Shortage(1)), replies.append
    )
    assert msgpack.decode(replies[0], type=Roster).workers[7].rank == Rank.IDLE


def test_a_client_whose_session_is_killed_is_told_why():
    pool, store = SimpleNamespace(by_link={}), SimpleNamespace(memory_bytes=lambda: 0)
    told, session = [], SimpleNamespace(pid=7, label="client session 1a2b")
    sessions = SimpleNamespace(processes={1: session}, explain_end=lambda *end: told.append(end))
    monitor = MemoryMonitor(NODE, pool, store, list, sessions, id)
    victim = User(7, "shoal-session", 0, 2**30, 0)
    monitor.on_packet(msgpack.encode(Killing(victim, False, [victim], 970, 950, 1000, 0)), print)
    ((killed, why),) = told
    assert killed is session and "running out of memory" in why and session.label in why
