"""Whose memory it is, and who is killed when there is too little."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from shoal.model.settings import MIB
from shoal.node.memory_usage import Footprint, footprint
from shoal.node.process_table import Families
from shoal.wire.messages.guard import Rank, Standing, User

# Killing anything smaller would not help, unless it is what fills the node.
_SMALLEST_VICTIM_BYTES = 32 * MIB
LEAST_GROWTH_BYTES = 4 * MIB

_NOTHING = Footprint(0, 0)
_NO_WORKER = Standing(Rank.OTHER)


class Tally(NamedTuple):
    """The node's memory at one moment."""

    families: Families
    footprints: dict[int, Footprint]  # of each member
    file_bytes: int  # shared memory other than the store: /dev/shm, other tmpfs, shared mappings


def take_tally(families: Families, file_bytes: int) -> Tally:
    pids = (member.pid for family in families.values() for member in family)
    return Tally(families, {pid: footprint(pid) for pid in pids}, file_bytes)


def users_of(now: Tally, before: Tally) -> list[User]:
    """Largest first. Linux does not say whose shared memory is, so it goes to those who wrote."""
    new_file_bytes, users = max(now.file_bytes - before.file_bytes, 0), []
    for pid, family in now.families.items():
        private = growth = written = 0
        for member in family:
            new, old = now.footprints[member.pid], before.footprints.get(member.pid, _NOTHING)
            private += new.private_bytes
            growth += new.private_bytes - old.private_bytes
            written += max(new.written_bytes - old.written_bytes, 0)
        shared = min(written, new_file_bytes)
        users.append(User(pid, family[0].name, len(family) - 1, private + shared, growth + shared))
    return sorted(users, key=lambda user: -user.size_bytes)


def choose_victim(
    users: list[User], workers: Mapping[int, Standing], dangerous: bool
) -> User | None:
    """An idle worker, then a task that can be retried, and only then what would be lost for good.

    Within each of these, those that have grown most come first, and the rest are bystanders.
    If it is `dangerous`, anything that grows is killed rather than the node.
    """

    def standing(user: User) -> Standing:
        return workers.get(user.pid, _NO_WORKER)

    def kind(user: User) -> Rank:
        return min(standing(user).rank, Rank.RESTARTABLE_ACTOR)

    suspects = [user for user in users if user.size_bytes >= _SMALLEST_VICTIM_BYTES]
    if dangerous:
        suspects += _growers(users)
    # A session must be the cause, and not merely what grew last.
    others = [user for user in suspects if standing(user).rank != Rank.SESSION or user is users[0]]
    suspects = others or suspects
    first_kind = min(map(kind, suspects), default=None)
    suspects = [user for user in suspects if kind(user) == first_kind]
    suspects = _growers(suspects) or suspects
    if not dangerous:
        suspects = [user for user in suspects if standing(user).rank <= Rank.ACTOR]
    return min(
        suspects, key=lambda user: (standing(user).rank, -standing(user).since), default=None
    )


def _growers(users: list[User]) -> list[User]:
    most_bytes = max((user.growth_bytes for user in users), default=0)
    return [user for user in users if user.growth_bytes >= max(most_bytes / 2, LEAST_GROWTH_BYTES)]


def is_crowded_out(victim: User, users: list[User], workers: Mapping[int, Standing]) -> bool:
    """Whether other tasks held memory too, or something else was growing faster."""
    return any(
        workers.get(user.pid, _NO_WORKER).rank in (Rank.RETRIABLE_TASK, Rank.TASK)
        or user.growth_bytes > max(victim.growth_bytes, _SMALLEST_VICTIM_BYTES)
        for user in users
        if user.pid != victim.pid and user.size_bytes >= _SMALLEST_VICTIM_BYTES
    )
