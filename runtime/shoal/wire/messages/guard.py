"""Between an agent and its memory guard, one message a packet."""

from __future__ import annotations

import enum

from msgspec import Struct


class GuardOrders(Struct):
    agent_pid: int
    arena_fd: int  # the agent's
    threshold: float
    longest_pause_s: float
    root: str = "/"  # where the kernel's account of the node's memory is


class Rank(enum.IntEnum):
    """Who is killed first."""

    IDLE = 0
    RETRIABLE_TASK = 1
    RESTARTABLE_ACTOR = 2
    TASK = 3
    ACTOR = 4  # a job's entrypoint too, which an actor runs
    OTHER = 5  # no worker: an installer, a program beside the node
    SESSION = 6  # a client's, with which all that the client owns would go
    SPARED = 7  # idle, but it owns what others need


class Standing(Struct, array_like=True):
    rank: Rank
    since: float = 0.0


class Roster(Struct):
    """The answer to `Shortage`, once the store has given back what it can."""

    shortage: int
    workers: dict[int, Standing]  # by pid


class Shortage(Struct, tag=True):
    number: int


class User(Struct, array_like=True):
    """A process with all that it has started."""

    pid: int
    name: str
    subprocesses: int
    size_bytes: int
    growth_bytes: int  # since the node's use was last steady


class Killing(Struct, tag=True):
    """Sent ahead of the signal, so that the agent knows the cause before it sees the death."""

    victim: User
    crowded: bool  # it may well fit when it runs again
    largest: list[User]
    used_bytes: int
    line_bytes: int
    limit_bytes: int
    shared_bytes: int  # the store, and files that are kept in memory
