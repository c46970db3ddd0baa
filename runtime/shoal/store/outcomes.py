"""Why the store could not give an object, or room for one."""

from __future__ import annotations

from enum import Enum

from msgspec import Struct


class Miss(Enum):
    LOST = 1  # no listed node has it, they are dead, or its spill file is damaged
    TIMED_OUT = 2  # its sources could not be reached, though nobody has declared them dead
    NO_MEMORY = 3
    NO_DISK = 4
    NO_FILES = 5  # the client is out of file descriptors


class Failure(Struct, frozen=True):
    miss: Miss
    detail: str
