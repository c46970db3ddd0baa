"""What every kind of channel offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any


class ChannelInterface(ABC):
    def ensure_registered_as_writer(self) -> None:  # noqa: B027 (not every kind has a use for it)
        """Check that this process may write. The first `write` does so too."""

    def ensure_registered_as_reader(self) -> None:  # noqa: B027
        """Take this process's seat. The first `read` does so too."""

    @abstractmethod
    def write(self, value: Any, timeout: float | None = None) -> None:
        """Wait for room, and send the value. After a timeout, nothing has been sent."""

    @abstractmethod
    def read(self, timeout: float | None = None) -> Any:
        """Wait for the next value. An exception that was written is returned, not raised."""

    @abstractmethod
    def close(self) -> None:
        """Every read and write, waiting or yet to come, raises RayChannelError."""


def check_count(name: str, value: Any, least: int = 1, most: int = 2**40) -> int:
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if not least <= value <= most or value != int(value):
        raise ValueError(f"{name} must be a whole number from {least} to {most}, not {value}.")
    return int(value)


def check_timeout(timeout: Any) -> float | None:
    if timeout is None or timeout == -1:
        return None
    if not hasattr(timeout, "__float__"):
        raise TypeError(f"timeout must be a number of seconds or None, not {timeout!r}.")
    if not timeout >= 0:
        raise ValueError(f"timeout must be 0 or more, not {timeout}.")
    return None if timeout > 1e9 else float(timeout)
