"""Channels that keep a value in the reader's own process, and the one that mixes the kinds."""

from __future__ import annotations

import os
from typing import Any

from shoal.actor_handle import ActorHandle
from shoal.experimental.channel.context import ChannelContext
from shoal.experimental.channel.interface import ChannelInterface, check_count
from shoal.experimental.channel.ring import closed_error
from shoal.experimental.channel.shared_memory_channel import BufferedSharedMemoryChannel, Readers
from shoal.lifecycle import connected

_values = ChannelContext.get_current().serialization_context


class IntraProcessChannel(ChannelInterface):
    """Hands over the object itself, `num_readers` times. It never waits: misuse is an error."""

    def __init__(self, num_readers: int) -> None:
        self._num_readers = check_count("num_readers", num_readers)
        self._channel_id = os.urandom(16).hex()
        self._closed = False

    def write(self, value: Any, timeout: float | None = None) -> None:
        self._check_open()
        _values.set_data(self._channel_id, value, self._num_readers)

    def read(self, timeout: float | None = None) -> Any:
        self._check_open()
        return _values.get_data(self._channel_id)

    def close(self) -> None:
        self._closed = True
        _values.reset_data(self._channel_id)

    def _check_open(self) -> None:
        if self._closed:
            raise closed_error("close() was called")


class CachedChannel(IntraProcessChannel):
    """Gives each value of `inner_channel` to `num_reads` reads, and deserializes it once."""

    def __init__(self, num_reads: int, inner_channel: ChannelInterface | None = None) -> None:
        super().__init__(check_count("num_reads", num_reads))
        self._inner_channel = inner_channel

    def ensure_registered_as_writer(self) -> None:
        if self._inner_channel is not None:
            self._inner_channel.ensure_registered_as_writer()

    def ensure_registered_as_reader(self) -> None:
        if self._inner_channel is not None:
            self._inner_channel.ensure_registered_as_reader()

    def write(self, value: Any, timeout: float | None = None) -> None:
        if self._inner_channel is None:
            super().write(value)
        else:
            self._inner_channel.write(value, timeout)

    def read(self, timeout: float | None = None) -> Any:
        if self._inner_channel is not None and not _values.has_data(self._channel_id):
            super().write(self._inner_channel.read(timeout))
        return super().read()

    def close(self) -> None:
        super().close()
        if self._inner_channel is not None:
            self._inner_channel.close()


class CompositeChannel(ChannelInterface):
    """The writer's own actor reads in process, and every other reader through shared memory."""

    def __init__(
        self,
        writer: ActorHandle[Any] | None,
        reader_and_node_list: Readers,
        num_shm_buffers: int,
        driver_actor_id: str | None = None,
    ) -> None:
        """`driver_actor_id` names the reader that the driver reads as. A proxy needs no naming."""
        self._writer = writer
        others = [
            (None if reader and reader._actor_id.hex() == driver_actor_id else reader, node)
            for reader, node in reader_and_node_list
            if writer is None or reader != writer
        ]
        self._near = IntraProcessChannel(1) if len(others) < len(reader_and_node_list) else None
        self._far = None
        if others or self._near is None:
            self._far = BufferedSharedMemoryChannel(writer, others, num_shm_buffers)

    def _own_channel(self) -> ChannelInterface:
        if self._near is not None and self._writer is not None:
            actor = connected().execution.actor
            if self._far is None or (actor and actor.id == self._writer._actor_id.binary()):
                return self._near
        assert self._far is not None
        return self._far

    def ensure_registered_as_writer(self) -> None:
        if self._far is not None:
            self._far.ensure_registered_as_writer()

    def ensure_registered_as_reader(self) -> None:
        self._own_channel().ensure_registered_as_reader()

    def write(self, value: Any, timeout: float | None = None) -> None:
        if self._near is not None:
            self._near.write(value)
        try:
            if self._far is not None:
                self._far.write(value, timeout)
        except BaseException:
            if self._near is not None:  # all readers get it, or none
                self._near.read()
            raise

    def read(self, timeout: float | None = None) -> Any:
        return self._own_channel().read(timeout)

    def close(self) -> None:
        for channel in (self._near, self._far):
            if channel is not None:
                channel.close()
