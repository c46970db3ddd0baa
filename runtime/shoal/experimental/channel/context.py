"""Values that wait in this process for its own readers."""

from __future__ import annotations

import threading
from typing import Any


class SerializationContext:
    def __init__(self) -> None:
        self.intra_process_channel_buffers: dict[str, Any] = {}
        self._reads_left: dict[str, int] = {}
        self._lock = threading.Lock()

    def has_data(self, channel_id: str) -> bool:
        return channel_id in self.intra_process_channel_buffers

    def set_data(self, channel_id: str, value: Any, num_readers: int) -> None:
        with self._lock:
            if left := self._reads_left.get(channel_id):
                raise ValueError(f"The channel's last value has {left} reads to go. Read it first.")
            self.intra_process_channel_buffers[channel_id] = value
            self._reads_left[channel_id] = num_readers

    def get_data(self, channel_id: str) -> Any:
        with self._lock:
            if channel_id not in self._reads_left:
                raise ValueError("The channel holds no value in this process. Write one first.")
            self._reads_left[channel_id] -= 1
            if self._reads_left[channel_id]:
                return self.intra_process_channel_buffers[channel_id]
            del self._reads_left[channel_id]
            return self.intra_process_channel_buffers.pop(channel_id)

    def reset_data(self, channel_id: str) -> None:
        with self._lock:
            self.intra_process_channel_buffers.pop(channel_id, None)
            self._reads_left.pop(channel_id, None)


class ChannelContext:
    def __init__(self) -> None:
        self.serialization_context = SerializationContext()

    @staticmethod
    def get_current() -> ChannelContext:
        return _current


_current = ChannelContext()
