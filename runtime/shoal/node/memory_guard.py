"""Kills one user of memory before the kernel kills the whole node.

In a container the kernel may kill every process together, so this is the only guard. It is a
process of its own, because a busy agent would be late: one core fills 100 MiB in 30 ms.

1. It looks again before half of the headroom can be gone, at the fastest that the CPUs can fill it.
2. If use grows so fast that one late look would be fatal, it *brakes*: it stops all running
   processes but one, and lets them go one by one as growth pauses. They then cannot outrun it, nor
   take the CPU or the quota that it needs. Work that fits only loses some milliseconds.
3. At the *line* it stops every family first, and only then asks the agent, which has the store give
   back what it can and says who is doing what. If that was not enough, it kills one family, and
   holds the rest until the memory has come back, so that one shortage has one victim.
4. SIGSTOP does not interrupt a system call, such as one large `read`, and programs beside the node
   are never stopped. Whatever goes on growing through half of the margin is killed unasked.
"""

from __future__ import annotations

import os
import select
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import msgpack

from shoal.model.settings import GIB, MIB
from shoal.node.memory_usage import Gauge, Reading
from shoal.node.memory_victims import (
    LEAST_GROWTH_BYTES,
    Tally,
    choose_victim,
    is_crowded_out,
    take_tally,
    users_of,
)
from shoal.node.process_table import (
    Families,
    find_families,
    find_outsiders,
    read_process,
    send_signal,
    thaw,
)
from shoal.wire.messages.guard import GuardOrders, Killing, Roster, Shortage, Standing, User

_FILL_BYTES_PER_CPU_S = 4 * GIB
_SHORTEST_PAUSE_S = 0.001
_CPUS_THAT_BEGIN_AT_ONCE, _CALM_PAUSE_S = 4, 0.05
_LATE_LOOK_S = 0.06  # how long the guard may have to wait for a CPU
_SLOW_BYTES_PER_S = 200 * MIB
_CENSUS_KEPT_S = 0.02
_STEADY_S = 0.5
_STEADY_SHARE = 1 / 32
_AGENT_PATIENCE_S = 2.0
_DEATH_PATIENCE_S = 10.0  # a process that is stuck in the kernel must not hold up the others
_LARGEST_USERS = 5
_PACKET_BYTES = MIB


class Guard:
    def __init__(
        self, sock: socket.socket, orders: GuardOrders, worker_of: Callable[[int], int]
    ) -> None:
        self._sock = sock
        self._poller = select.poll()
        self._poller.register(sock, select.POLLIN)
        self._gauge = Gauge(orders.threshold, orders.root)
        self._longest_pause_s = orders.longest_pause_s
        self._agent_pid = orders.agent_pid
        self._worker_of = worker_of
        self._arena_path = f"/proc/{orders.agent_pid}/fd/{orders.arena_fd}"
        self._families: Families = {}
        self._pages_before: dict[int, int] = {}
        self._census_at = 0.0
        self._stopped: dict[int, bool] = {}  # by pid: whether it was running
        self._roster = Roster(0, {})
        self._shortages = 0
        self._baseline = Tally({}, {}, 0)
        self._baseline_bytes = 0
        self._steady = 0, 0.0  # the use, and since when
        self._unrelieved = 0, 0.0  # the use at which there last was nobody to kill, and when

    def run(self) -> None:
        """Until the agent has ended."""
        thaw(self._take_census())
        before, before_at = self._gauge.read(), time.monotonic()
        try:
            while True:
                reading, now = self._gauge.read(), time.monotonic()
                rate = (reading.used_bytes - before.used_bytes) / max(now - before_at, 1e-4)
                if reading.is_short and self._is_news(reading, now):
                    self._relieve(reading)
                    reading, now = self._gauge.read(), time.monotonic()
                elif rate > _SLOW_BYTES_PER_S and rate * _LATE_LOOK_S > reading.headroom_bytes:
                    self._brake()
                elif rate < _SLOW_BYTES_PER_S:
                    self._let_one_go()
                    self._note_if_steady(reading, now)
                before, before_at = reading, now
                safe_s = pause_s(reading.headroom_bytes, self._gauge.cpus, rate)
                self._wait(0 if self._stopped else min(safe_s, self._longest_pause_s))
        except ConnectionError:
            pass
        finally:
            send_signal(self._stopped, signal.SIGCONT)

    def _wait(self, timeout_s: float) -> None:
        if self._poller.poll(int(max(timeout_s, _SHORTEST_PAUSE_S) * 1000)):
            if not (packet := self._sock.recv(_PACKET_BYTES)):
                raise ConnectionResetError
            self._roster = msgpack.decode(packet, type=Roster)

    # Knowing who grows

    def _take_census(self) -> Families:
        self._pages_before = {
            each.pid: each.resident_pages for family in self._families.values() for each in family
        }
        self._families = find_families(self._agent_pid, self._worker_of)
        self._census_at = time.monotonic()
        return self._families

    def _tally(self, families: Families) -> Tally:
        outsiders = find_outsiders(self._gauge.killed_together(), self._agent_pid, families)
        file_bytes = self._gauge.shared_bytes()
        with suppress(OSError):  # the agent is ending
            file_bytes -= os.stat(self._arena_path).st_blocks * 512
        return take_tally(families | outsiders, file_bytes)

    def _note_if_steady(self, reading: Reading, now: float) -> None:
        used, step = reading.used_bytes, reading.limit_bytes * _STEADY_SHARE
        if abs(used - self._steady[0]) > step:
            self._steady = used, now
        elif now - self._steady[1] > _STEADY_S and abs(used - self._baseline_bytes) > step:
            self._baseline, self._baseline_bytes = self._tally(self._take_census()), used

    # Stopping

    def _stop(self, families: Families, only_running: bool = False) -> None:
        """What someone else has stopped is left alone, and so stays stopped."""
        for family in families.values():
            for pid, _, state, _, pages in family:
                running = state == "R" or pages > self._pages_before.get(pid, 0)
                if pid not in self._stopped and state not in "Tt" and (running or not only_running):
                    send_signal([pid], signal.SIGSTOP)
                    self._stopped[pid] = running

    def _brake(self) -> None:
        if time.monotonic() - self._census_at > _CENSUS_KEPT_S:
            self._stop(self._take_census(), only_running=True)
            self._let_one_go()

    def _let_one_go(self) -> None:
        if self._stopped:
            del self._stopped[pid := next(iter(self._stopped))]
            send_signal([pid], signal.SIGCONT)

    def _stop_all(self) -> Families:
        if time.monotonic() - self._census_at < 2 * _CENSUS_KEPT_S:
            self._stop(self._families)  # a new census takes time too
        self._stop(families := self._take_census())
        return families

    def _let_sleepers_go(self) -> None:
        sleepers = [pid for pid, running in self._stopped.items() if not running]
        send_signal(sleepers, signal.SIGCONT)
        for pid in sleepers:
            del self._stopped[pid]

    # Killing

    def _is_news(self, reading: Reading, now: float) -> bool:
        """Memory may stay short with nobody to kill, as when other programs fill a laptop."""
        used, at = self._unrelieved
        return now - at >= self._longest_pause_s or self._has_grown(reading, used)

    @staticmethod
    def _has_grown(reading: Reading, from_bytes: int) -> bool:
        step = MIB if reading.is_dangerous else max(reading.headroom_bytes // 8, LEAST_GROWTH_BYTES)
        return reading.used_bytes > from_bytes + step

    def _relieve(self, reading: Reading) -> None:
        growing = self._has_grown(reading, self._unrelieved[0])
        tally = self._tally(self._stop_all() if growing else self._take_census())
        self._shortages += 1
        self._sock.send(msgpack.encode(Shortage(self._shortages)))
        killed = self._hold(tally, self._has_roster, _AGENT_PATIENCE_S)
        if not killed and (reading := self._gauge.read()).is_short:
            # With no answer nobody counts as a worker, so that only urgency kills.
            workers = self._roster.workers if self._has_roster() else {}
            dangerous = reading.is_dangerous if self._has_roster() else reading.is_urgent
            users = users_of(tally, self._baseline)
            if victim := choose_victim(users, workers, dangerous):
                killed = self._kill(victim, tally, reading, workers)
        if killed:
            self._hold(tally, lambda: not any(map(read_process, killed)), _DEATH_PATIENCE_S)
        reading = self._gauge.read()
        unrelieved = reading.is_short and not killed
        self._unrelieved = (reading.used_bytes, time.monotonic()) if unrelieved else (0, 0.0)
        self._let_sleepers_go()

    def _has_roster(self) -> bool:
        return self._roster.shortage == self._shortages

    def _hold(self, tally: Tally, done: Callable[[], bool], patience_s: float) -> list[int]:
        """Waits, and kills what goes on growing once it is urgent. Returns those."""
        deadline, killed = time.monotonic() + patience_s, []
        least_bytes = self._gauge.read().used_bytes
        while not done() and time.monotonic() < deadline:
            self._wait(_SHORTEST_PAUSE_S)
            reading = self._gauge.read()
            least_bytes = min(least_bytes, reading.used_bytes)
            if reading.is_urgent and reading.used_bytes > least_bytes + LEAST_GROWTH_BYTES:
                before, tally = tally, self._tally(self._stop_all())
                least_bytes = reading.used_bytes
                for user in users_of(tally, before):
                    if user.growth_bytes >= LEAST_GROWTH_BYTES and user.pid not in killed:
                        killed += self._kill(user, tally, reading, self._roster.workers)
        return killed

    def _kill(
        self, victim: User, tally: Tally, reading: Reading, workers: dict[int, Standing]
    ) -> list[int]:
        users = users_of(tally, self._baseline)
        killing = Killing(
            victim,
            is_crowded_out(victim, users, workers),
            users[:_LARGEST_USERS],
            reading.used_bytes,
            reading.line_bytes,
            reading.limit_bytes,
            self._gauge.shared_bytes(),
        )
        self._sock.send(msgpack.encode(killing))
        pids = [member.pid for member in tally.families[victim.pid]]
        send_signal(pids, signal.SIGKILL)
        for pid in pids:
            self._stopped.pop(pid, None)
        return pids


def pause_s(headroom_bytes: int, cpus: int, rate: float) -> float:
    """How long half of the headroom lasts at worst. `rate` is the present growth, in bytes."""
    alone_s = headroom_bytes / 2 / _FILL_BYTES_PER_CPU_S
    worst_s = alone_s / cpus
    if rate < _SLOW_BYTES_PER_S:
        # Many CPUs do not begin in one instant, and a small pod on a large host must idle cheaply.
        return max(worst_s, min(alone_s / _CPUS_THAT_BEGIN_AT_ONCE, _CALM_PAUSE_S))
    return min(worst_s, headroom_bytes / 4 / rate)
