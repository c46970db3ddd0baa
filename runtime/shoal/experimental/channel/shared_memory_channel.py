"""Channels between processes, on one node or several."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic
from typing import Any

from shoal import api
from shoal.actor import ActorClass
from shoal.actor_handle import ActorHandle, uncounted
from shoal.experimental.channel import joining
from shoal.experimental.channel.endpoint import Endpoint
from shoal.experimental.channel.ends import Inlet, Outlet, encode
from shoal.experimental.channel.hub import current_hub
from shoal.experimental.channel.interface import ChannelInterface, check_count, check_timeout
from shoal.experimental.channel.ring import BROKEN, CLOSED, closed_error
from shoal.experimental.channel.spec import ANYONE, ChannelSpec, Seat
from shoal.model import ids
from shoal.model.errors import ActorDiedError, RayActorError, RayChannelTimeoutError, RaySystemError
from shoal.model.settings import MIB
from shoal.model.specs import SYSTEM_GROUP
from shoal.worker.object_ref import ObjectRef
from shoal.worker.serialization import CARRIED_BYTES

DEFAULT_BUFFER_BYTES = MIB
MOST_BUFFERS = 100_000
_PROBE_S = 1.0
_CLOSE_WAS_CALLED = "close() was called"

Readers = Sequence[tuple[ActorHandle[Any] | None, str]]


class DAGDriverProxyActor:
    """Stands for a driver in a list of readers. It does nothing, and None does as well."""

    def __shoal_stands_for_driver__(self) -> None:
        pass


DriverProxy = ActorClass(DAGDriverProxyActor, {"num_cpus": 0})


class SharedMemoryType:
    def __init__(
        self, *, buffer_size_bytes: int | None = None, num_shm_buffers: int | None = None
    ) -> None:
        self.buffer_size_bytes = (
            DEFAULT_BUFFER_BYTES if buffer_size_bytes is None else buffer_size_bytes
        )
        self._num_shm_buffers = 1 if num_shm_buffers is None else num_shm_buffers

    def create_channel(
        self,
        writer: ActorHandle[Any] | None,
        reader_and_node_list: Readers,
        driver_actor_id: str | None = None,
    ) -> ChannelInterface:
        return BufferedSharedMemoryChannel(
            writer, reader_and_node_list, self._num_shm_buffers, self
        )


class Channel(ChannelInterface):
    """Holds one value, which each reader reads once. The process that makes it is its writer.

    `typ` is the number of bytes to start with. A larger value makes it grow.
    """

    _depth = 1

    def __init__(
        self,
        writer: ActorHandle[Any] | None,
        reader_and_node_list: Readers,
        typ: int | SharedMemoryType | None = None,
    ) -> None:
        hub = current_hub()
        if writer is not None and _id_of(writer) != joining.own_actor_id(hub):
            raise ValueError(f"A channel is made by its writer. Make this one inside {writer}.")
        size = typ.buffer_size_bytes if isinstance(typ, SharedMemoryType) else typ
        buffer_bytes = DEFAULT_BUFFER_BYTES if size is None else check_count("The size", size)
        seats = _seats(reader_and_node_list)
        self._spec = ChannelSpec(os.urandom(16), hub.id, seats, self._depth, buffer_bytes)
        self._writer = writer
        self._reader_and_node_list = list(reader_and_node_list)
        # Every copy holds this reference, so its count says when the channel can be freed.
        self._anchor = api.put(bytes(CARRIED_BYTES + 1))
        self._inlet: Inlet | None = None
        endpoint, outlet = hub.create(self._spec)
        self._outlet: Outlet | None = outlet
        endpoint.is_wanted = partial(hub.node_access.is_referenced, self._anchor.binary())
        outlet.writer.on_idle = _ReaderProbe(endpoint, reader_and_node_list)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_inlet": None, "_outlet": None}

    def ensure_registered_as_writer(self) -> None:
        self._open_outlet()

    def ensure_registered_as_reader(self) -> None:
        self._open_inlet(None)

    def _open_outlet(self) -> Outlet:
        if self._outlet is None:
            hub = current_hub()
            if hub.id != self._spec.hub:
                raise RaySystemError(
                    "Only the process that made a channel can write to it. An actor that has "
                    "moved must make a new one."
                )
            if (endpoint := hub.endpoints.get(self._spec.id)) is None or endpoint.outlet is None:
                raise closed_error(hub.why_ended(self._spec.id) or "it ended long ago")
            self._outlet = endpoint.outlet
        return self._outlet

    def _open_inlet(self, timeout_s: float | None) -> Inlet:
        if self._inlet is None:
            self._inlet = joining.join(current_hub(), self._spec, timeout_s)
        return self._inlet

    def write(self, value: Any, timeout: float | None = None) -> None:
        outlet = self._outlet or self._open_outlet()
        if timeout is None:
            with outlet.lock:
                return outlet.write(encode(value), None)
        _in_time(outlet.lock, partial(outlet.write, encode(value)), check_timeout(timeout))

    def read(self, timeout: float | None = None) -> Any:
        if timeout is None:
            inlet = self._inlet or self._open_inlet(None)
            with inlet.lock:
                return inlet.read(None)
        inlet = self._open_inlet(timeout := check_timeout(timeout))
        return _in_time(inlet.lock, inlet.read, timeout)

    def close(self) -> None:
        if self._inlet is not None:  # a broken channel has left its hub, and may hold values
            self._inlet.reader.end(CLOSED, _CLOSE_WAS_CALLED)
        elif self._outlet is not None:
            self._outlet.writer.end(CLOSED, _CLOSE_WAS_CALLED)
        else:
            joining.close(current_hub(), self._spec, _CLOSE_WAS_CALLED)
        self._inlet = self._outlet = None


class BufferedSharedMemoryChannel(Channel):
    """The writer can be `num_shm_buffers` values ahead of the slowest reader."""

    def __init__(
        self,
        writer: ActorHandle[Any] | None,
        reader_and_node_list: Readers,
        num_shm_buffers: int,
        typ: int | SharedMemoryType | None = None,
    ) -> None:
        self._depth = check_count("num_shm_buffers", num_shm_buffers, most=MOST_BUFFERS)
        super().__init__(writer, reader_and_node_list, typ)

    @property
    def _buffers(self) -> list[Channel]:
        """Ray keeps a channel for each buffer. Here they are the slots of one."""
        return [self] * self._depth

    @property
    def next_write_index(self) -> int:
        return self._outlet.writer.position % self._depth if self._outlet else 0

    @property
    def next_read_index(self) -> int:
        return self._inlet.reader.position % self._depth if self._inlet else 0


def _in_time(
    lock: threading.Lock, act: Callable[[float | None], Any], timeout_s: float | None
) -> Any:
    began = monotonic()
    if not lock.acquire(blocking=False):
        if not lock.acquire(timeout=-1 if timeout_s is None else timeout_s):
            raise RayChannelTimeoutError(f"Timed out after {timeout_s:g} s behind another thread.")
        timeout_s = timeout_s and max(timeout_s - (monotonic() - began), 0.0)
    try:
        return act(timeout_s)
    finally:
        lock.release()


def _id_of(actor: object) -> bytes:
    if not isinstance(actor, ActorHandle):
        raise TypeError(f"A channel's writer and readers are actors or None, not {actor!r:.80}.")
    return actor._actor_id.binary()


def _seats(readers: Readers) -> tuple[Seat, ...]:
    seats: dict[tuple[bytes, str], Seat] = {}
    for pair in readers:
        try:
            reader, node = pair
            node_id = bytes.fromhex(node)
        except (TypeError, ValueError):
            node_id = b""
        if not ids.is_node_id(node_id):
            raise ValueError(
                f"A reader is a pair of an actor and its node's id, not {pair!r:.200}."
            )
        actor_id = ANYONE if reader is None else _id_of(reader)
        is_proxy = hasattr(reader, "__shoal_stands_for_driver__")
        seats[actor_id, node] = Seat(ANYONE if is_proxy else actor_id, node_id)
    if not seats:
        raise ValueError("A channel needs at least one reader.")
    return tuple(seats.values())


class _ReaderProbe:
    """A reader that dies before its first read has no link to show it, so a stuck writer asks."""

    def __init__(self, endpoint: Endpoint, readers: Readers) -> None:
        self._end = endpoint.end
        # The hub must not keep the readers alive.
        self._readers = [
            uncounted(reader)
            for reader, _ in readers
            if reader is not None and not hasattr(reader, "__shoal_stands_for_driver__")
        ]
        self._asked: dict[ActorHandle[Any], ObjectRef[Any]] = {}
        self._ask_at = 0.0

    def __call__(self) -> None:
        for reader, answer in list(self._asked.items()):
            if api.wait([answer], timeout=0)[0]:
                try:
                    api.get(self._asked.pop(reader))
                except ActorDiedError:
                    self._end(BROKEN, f"its reader {reader} has died")
                except RayActorError:  # it is restarting, and can still take its seat
                    pass
        if monotonic() >= self._ask_at:
            self._ask_at = monotonic() + _PROBE_S
            for reader in self._readers:
                if reader not in self._asked:
                    ask = reader.__ray_ready__.options(concurrency_group=SYSTEM_GROUP)
                    self._asked[reader] = ask.remote()
