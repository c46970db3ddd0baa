"""Brings wanted objects into memory, from a spill file or from another node.

There is one load for a key, however many requests want it. Each attempt claims a slot, fills it on
a thread, and gives it back if it fails, so a source that is out of reach holds no memory.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from shoal.model import ids
from shoal.model.settings import Settings
from shoal.model.values import Stored
from shoal.store import stream
from shoal.store.disk import STEP_BYTES, DamagedError, read_extent
from shoal.store.events import StoreEvents
from shoal.store.filling import Filling, WriteError
from shoal.store.outcomes import Failure, Miss
from shoal.store.pressure import Claim, Priority
from shoal.store.puller import Answer, Puller, Transfer
from shoal.store.space import Space
from shoal.store.table import Extent, Slot

if TYPE_CHECKING:
    from shoal.wire.loop import Loop

_LINGER_S = 1.0  # a load outlives its last request, since the caller may be polling
_MOST_REFERRALS = 2
_STALL_RANGE_S = (3 * stream.ANSWER_WITHIN_S, 15.0)


class Request:
    """Wants some objects, and hears about each of them once."""

    priority = Priority.GET
    adopts = False

    def __init__(self) -> None:
        self.waiting_for: set[bytes] = set()

    def on_found(self, index: int, slot: Slot) -> None:
        """Pin the slot to keep it."""
        raise NotImplementedError

    def on_failed(self, index: int, failure: Failure) -> None:
        raise NotImplementedError


class _Load:
    def __init__(self, key: bytes, size_bytes: int) -> None:
        self.key = key
        self.size_bytes = size_bytes
        self.requests: dict[Request, list[int]] = {}
        self.unwanted_since = 0.0
        self.sources: list[bytes] = []
        self.referred_to: bytes | None = None
        self.referrals = 0
        self.awaits_seal = False
        self.claim: Claim | None = None
        self.filling: Filling | None = None
        self.passing = False
        self.failures = 0
        self.failing_since: float | None = None
        self.warned = False
        self.loss = "no node that should hold it does"

    @property
    def priority(self) -> Priority:
        return min((request.priority for request in self.requests), default=Priority.WAIT)


class Loader:
    def __init__(
        self,
        loop: Loop,
        settings: Settings,
        space: Space,
        events: StoreEvents,
        is_unsealed: Callable[[bytes], bool],
    ) -> None:
        self.loads: dict[bytes, _Load] = {}
        self._loop = loop
        self._settings = settings
        self._space = space
        self._table = space.table
        self._events = events
        self._is_unsealed = is_unsealed
        self._pullers: dict[bytes, Puller] = {}

    def want(self, request: Request, values: list[Stored]) -> None:
        entries, own_id = self._table.entries, self._loop.own_id
        for index, value in enumerate(values):
            key = value.key
            if (entry := entries.get(key)) is not None and entry.slot is not None:
                request.on_found(index, entry.slot)
                continue
            load = self.loads.get(key)
            is_new = load is None
            if load is None:
                size_bytes = value.size_bytes if entry is None else entry.size_bytes
                load = self.loads[key] = _Load(key, size_bytes)
            elif load.claim is not None:
                self._space.pressure.hurry(load.claim, request.priority)
                self._space.changed()
            load.requests.setdefault(request, []).append(index)
            request.waiting_for.add(key)
            new = [node for node in value.nodes if node != own_id and node not in load.sources]
            # Each node has an order of its own, which spreads the pullers over the copies.
            load.sources += sorted(set(new), key=lambda node: hash(own_id + node))
            if is_new:
                self._attempt(load)

    def cancel(self, request: Request) -> None:
        unwanted = []
        while request.waiting_for:
            load = self.loads[request.waiting_for.pop()]
            del load.requests[request]
            if not load.requests:
                load.unwanted_since = self._loop.now()
                unwanted.append(load)
        if unwanted:
            self._loop.call_later(_LINGER_S, partial(self._drop_unwanted, unwanted))

    def is_loading(self, key: bytes) -> bool:
        return key in self.loads and not self.loads[key].failures

    def inflow_of(self, key: bytes) -> Filling | None:
        """The object's slot, if bytes have begun to arrive in it."""
        filling = self.loads[key].filling if key in self.loads else None
        return filling if filling is not None and filling.has_begun else None

    def on_sealed(self, key: bytes, slot: Slot) -> None:
        if (load := self.loads.get(key)) is not None:
            for request, index in self._finish(load):
                request.on_found(index, slot)

    def on_abandoned(self, key: bytes) -> None:
        if (load := self.loads.get(key)) is not None and load.awaits_seal:
            load.loss = "the process that was writing it stopped"
            self._attempt(load)

    def on_freed(self, key: bytes) -> None:
        if (load := self.loads.get(key)) is not None:
            self._fail(load, Failure(Miss.LOST, "it was freed"))

    def on_damaged(self, key: bytes, where: Slot | Extent | None, damage: str) -> None:
        if where is not None and self._table.on_damaged(key, where):
            self._space.changed()
            self._events.warn(key, f"The object {ids.object_of_key(key).hex()} is lost: {damage}.")

    def on_node_died(self, node_id: bytes) -> None:
        if (puller := self._pullers.pop(node_id, None)) is not None:
            puller.close()

    def close(self) -> None:
        for node_id in list(self._pullers):
            self.on_node_died(node_id)

    # The life of a load

    def _is_current(self, load: _Load) -> bool:
        return self.loads.get(load.key) is load and not self._space.closed

    def _attempt(self, load: _Load) -> None:
        if not self._is_current(load):
            return
        on_disk = load.key in self._table.entries
        load.awaits_seal = not on_disk and self._is_unsealed(load.key)
        if load.awaits_seal:
            return
        if on_disk or self._choose_source(load) is not None:
            done = partial(self._on_room, load)
            load.claim = Claim(load.key, load.size_bytes, load.priority, done)
            self._space.claim(load.claim)

    def _on_room(self, load: _Load, slot: Slot | Failure) -> None:
        load.claim = None
        if isinstance(slot, Failure):
            self._fail(load, slot)
        elif (entry := self._table.entries.get(load.key)) is not None:
            assert entry.extent is not None
            self._restore(load, self._begin_filling(load, slot), entry.extent)
        elif (source := self._choose_source(load)) is not None:
            self._pull(load, self._begin_filling(load, slot), *source)
        else:
            self._space.unpin(slot)

    def _begin_filling(self, load: _Load, slot: Slot) -> Filling:
        load.filling = Filling(slot, self._space.arena.mapping)
        load.passing = load.priority == Priority.WAIT
        self._space.pressure.passing_slots += load.passing
        return load.filling

    def _end_filling(self, load: _Load, slot: Slot, sound: bool) -> bool:
        """Returns whether the load still needs another attempt."""
        load.filling = None
        self._space.pressure.passing_slots -= load.passing
        if sound and self._is_current(load):
            new = load.key not in self._table.entries
            primary = any(request.adopts for request in load.requests)
            slot = self._table.seal(load.key, slot, primary)
            self.on_sealed(load.key, slot)
            if new:
                self._events.added(load.key, primary, b"")
        self._space.unpin(slot)
        return self._is_current(load)

    def _finish(self, load: _Load) -> list[tuple[Request, int]]:
        del self.loads[load.key]
        if load.claim is not None:
            self._space.cancel(load.claim)
        for request in load.requests:
            request.waiting_for.discard(load.key)
        return [(request, i) for request, indices in load.requests.items() for i in indices]

    def _fail(self, load: _Load, failure: Failure) -> None:
        for request, index in self._finish(load):
            request.on_failed(index, failure)

    def _drop_unwanted(self, loads: list[_Load]) -> None:
        for load in loads:
            lingered = self._loop.now() >= load.unwanted_since + _LINGER_S
            if self._is_current(load) and not load.requests and lingered and not load.filling:
                self._finish(load)

    def _retry(self, load: _Load, reason: str) -> None:
        now, settings = self._loop.now(), self._settings
        if load.failing_since is None:
            load.failing_since = now
        failing_ms = (now - load.failing_since) * 1000
        if failing_ms >= settings.fetch_fail_timeout_milliseconds:
            self._fail(load, Failure(Miss.TIMED_OUT, reason))
            return
        if not load.requests and now >= load.unwanted_since + _LINGER_S:
            self._finish(load)
            return
        load.failures += 1
        untried = load.failures < len(load.sources)
        pause_s = 0 if untried else settings.object_timeout_milliseconds / 1000
        self._loop.call_later(pause_s, partial(self._attempt, load))
        if failing_ms >= settings.fetch_warn_timeout_milliseconds and not load.warned:
            load.warned = True
            self._events.warn(
                load.key,
                f"The object {ids.object_of_key(load.key).hex()} has been out of reach for "
                f"{failing_ms / 1000:.0f} s: {reason}. Shoal keeps trying.",
            )

    # From a spill file

    def _restore(self, load: _Load, filling: Filling, extent: Extent) -> None:
        def read() -> None:
            problem, began = None, monotonic()
            try:
                for _ in read_extent(extent, filling.buffers(STEP_BYTES)):
                    pass
            except (OSError, DamagedError, WriteError) as error:
                problem = error
            filling.end(sound=problem is None)
            outcome = filling.slot, extent, problem, monotonic() - began
            self._space.from_thread(partial(self._on_restored, load, *outcome))

        self._space.io_threads.submit(read)

    def _on_restored(
        self, load: _Load, slot: Slot, extent: Extent, problem: Exception | None, took_s: float
    ) -> None:
        if problem is None:
            self._space.totals.restoring_s += took_s
            self._space.totals.restored_objects += 1
            self._space.totals.restored_bytes += slot.size_bytes
        if not self._end_filling(load, slot, sound=problem is None):
            return
        if isinstance(problem, DamagedError):
            load.loss = str(problem)
            self.on_damaged(load.key, extent, load.loss)
            self._attempt(load)
        elif isinstance(problem, WriteError):
            self._fail(load, Failure(Miss.NO_DISK, str(problem)))
        else:
            self._retry(load, f"its spill file cannot be read ({problem})")

    # From another node

    def _choose_source(self, load: _Load) -> tuple[bytes, int] | None:
        """A node and its port. Without one, the load fails or is tried again later."""
        if load.referred_to is not None:
            if port := self._events.transfer_port(load.referred_to):
                return load.referred_to, port
            load.referred_to = None
        for node_id in list(load.sources):
            if (port := self._events.transfer_port(node_id)) is None:
                load.sources.remove(node_id)
                load.loss = f"the node {node_id.hex()} that held it has died"
            elif port:
                return node_id, port
        if load.sources:
            self._retry(load, f"the node {load.sources[0].hex()} is not known here")
        else:
            self._fail(load, Failure(Miss.LOST, load.loss))
        return None

    def _pull(self, load: _Load, filling: Filling, node_id: bytes, port: int) -> None:
        if (puller := self._pullers.get(node_id)) is None:
            least_s, most_s = _STALL_RANGE_S
            stall_s = self._settings.fetch_fail_timeout_milliseconds / 1000
            puller = Puller(self._loop, node_id, port, min(max(stall_s, least_s), most_s))
            self._pullers[node_id] = puller
        done = partial(self._on_pulled, load, filling.slot, node_id)
        insists = load.referred_to is not None or load.referrals >= _MOST_REFERRALS
        puller.pull(Transfer(load.key, filling, insists, done))

    def _on_pulled(
        self, load: _Load, slot: Slot, node_id: bytes, outcome: Answer | Exception
    ) -> None:
        status, other_node = (b"", b"") if isinstance(outcome, Exception) else outcome
        if status == stream.SENDING:
            self._space.totals.received_bytes += slot.size_bytes
        if not self._end_filling(load, slot, sound=status == stream.SENDING):
            return
        referred, load.referred_to = load.referred_to is not None, None
        if isinstance(outcome, WriteError):
            self._fail(load, Failure(Miss.NO_DISK, str(outcome)))
            return
        if status == stream.ELSEWHERE:
            load.referrals += 1
            load.referred_to = other_node
        elif not referred:
            if node_id in load.sources:
                load.sources.remove(node_id)
            if status != stream.MISSING:
                load.sources.append(node_id)
                if self._events.transfer_port(node_id) is not None:
                    why = outcome if isinstance(outcome, Exception) else "it is still being written"
                    self._retry(load, f"the node {ids.ip_of(node_id)} did not send it ({why})")
                    return
        self._attempt(load)
