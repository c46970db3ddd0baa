"""A real guard and real processes, with the test as their agent and as the kernel's account."""

import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from msgspec import msgpack

from kernel_files import kernel_files
from shoal.model.settings import GIB, MIB
from shoal.node.memory_guard import pause_s
from shoal.processes.guard_process import spawn_guard
from shoal.processes.supervised import start_child
from shoal.wire.messages.guard import GuardOrders, Killing, Rank, Roster, Shortage, Standing
from steering import PATIENCE_S, eventually

# An agent, its template and two workers.
NODE = """
import os, signal
if os.fork():
    signal.pause()
if os.fork() == 0 or os.fork() == 0:
    held = bytearray(b"x") * 48 * 2**20
    os.write(1, b"%d\\n" % os.getpid())
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
signal.pause()
"""
LIMIT_MIB, CALM_MIB, SHORT_MIB, URGENT_MIB = 2000, 1000, 1910, 1990


class Pod:
    def __init__(self, root):
        self.root = root
        files = {"memory.max": LIMIT_MIB * MIB, "memory.current": CALM_MIB * MIB}
        kernel_files(root, "0::/", {**files, "cpu.max": "100000 100000"})
        self.agent = subprocess.Popen(
            [sys.executable, "-c", NODE], stdout=subprocess.PIPE, start_new_session=True
        )
        self.workers = [psutil.Process(int(self.agent.stdout.readline())) for _ in range(2)]
        self.start_guard()

    def start_guard(self):
        orders = GuardOrders(self.agent.pid, 0, 0.95, 0.01, str(self.root))
        self.sock, self.guard = start_child(spawn_guard, msgpack.encode(orders))
        self.sock.settimeout(PATIENCE_S)

    def end_guard(self):
        os.kill(self.guard, signal.SIGKILL)
        os.waitpid(self.guard, 0)
        self.sock.close()

    def write(self, name, text):
        (new := self.root / "new").write_text(str(text))
        new.replace(self.root / "sys/fs/cgroup" / name)

    def use(self, size_mib):
        self.write("memory.current", size_mib * MIB)

    def hear(self):
        return msgpack.decode(self.sock.recv(MIB), type=Shortage | Killing)

    def answer(self, shortage, *ranks):
        workers = {each.pid: Standing(rank) for each, rank in zip(self.workers, ranks, strict=True)}
        self.sock.send(msgpack.encode(Roster(shortage.number, workers)))

    def next_killing(self, *ranks):
        while isinstance(message := self.hear(), Shortage):
            self.answer(message, *ranks)
        return message

    def wait_for(self, status):
        eventually(lambda: all(worker.status() == status for worker in self.workers))


@pytest.fixture
def pod(tmp_path):
    pod = Pod(tmp_path)
    yield pod
    pod.end_guard()
    os.killpg(pod.agent.pid, signal.SIGKILL)
    pod.agent.communicate()


def test_all_stop_before_the_agent_is_asked_and_go_on_if_the_store_made_room(pod):
    pod.use(SHORT_MIB)
    shortage = pod.hear()
    pod.wait_for(psutil.STATUS_STOPPED)
    pod.use(CALM_MIB)
    pod.answer(shortage, Rank.RETRIABLE_TASK, Rank.RETRIABLE_TASK)
    pod.wait_for(psutil.STATUS_SLEEPING)


def test_one_is_killed_and_the_other_goes_on(pod):
    pod.use(SHORT_MIB)
    killing = pod.next_killing(Rank.ACTOR, Rank.RETRIABLE_TASK)
    pod.use(CALM_MIB)
    survivor, victim = pod.workers
    assert killing.victim.pid == victim.pid
    assert {user.pid for user in killing.largest} == {survivor.pid, victim.pid}
    eventually(lambda: not victim.is_running() and survivor.status() == psutil.STATUS_SLEEPING)


def test_close_to_the_limit_the_guard_needs_no_agent(pod):
    pod.use(URGENT_MIB)
    assert isinstance(pod.hear(), Shortage)
    assert pod.hear().victim.pid in {worker.pid for worker in pod.workers}


def test_a_new_guard_lets_go_what_the_old_one_stopped(pod):
    pod.use(SHORT_MIB)
    pod.wait_for(psutil.STATUS_STOPPED)
    pod.end_guard()
    pod.use(CALM_MIB)
    pod.start_guard()
    pod.wait_for(psutil.STATUS_SLEEPING)


def test_a_guard_whose_agent_has_gone_lets_all_go(pod):
    pod.use(SHORT_MIB)
    pod.wait_for(psutil.STATUS_STOPPED)
    pod.sock.shutdown(socket.SHUT_RDWR)
    pod.wait_for(psutil.STATUS_SLEEPING)


def test_a_program_beside_the_node_is_killed_if_the_kernel_would_kill_all(pod):
    code = "import time; held = bytearray(b'x') * 200 * 2**20; print(flush=True); time.sleep(600)"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as script:
        try:
            script.stdout.readline()
            pod.write("cgroup.procs", f"{os.getpid()}\n{pod.agent.pid}\n{script.pid}\n0\n")
            pod.write("memory.oom.group", 1)
            pod.use(URGENT_MIB)
            assert pod.next_killing(Rank.SPARED, Rank.SPARED).victim.pid == script.pid
            assert script.wait(PATIENCE_S) == -signal.SIGKILL
        finally:
            script.kill()


@pytest.mark.parametrize("cpus", [1, 2, 8, 128])
@pytest.mark.parametrize("headroom_bytes", [100 * MIB, 2 * GIB, 100 * GIB])
def test_the_guard_looks_again_before_the_headroom_can_be_gone(cpus, headroom_bytes):
    assert pause_s(headroom_bytes, cpus, 0) * min(cpus, 8) * 3 * GIB < headroom_bytes
    assert pause_s(headroom_bytes, cpus, GIB) * cpus * 3 * GIB < headroom_bytes
    assert pause_s(headroom_bytes, cpus, 50 * GIB) * 50 * GIB < headroom_bytes


def test_a_small_pod_on_a_large_host_is_seldom_looked_at_while_it_idles():
    assert pause_s(2 * GIB, 128, 0) >= 0.05
