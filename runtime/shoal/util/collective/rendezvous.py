"""How a group's members find each other: at an actor that has the group's name.

It hands out rank 0's address when every rank has come, and then forgets them. So a name can be
used again, and no member ever reads an address that an earlier group left behind.
"""

from __future__ import annotations

import asyncio
from typing import Any, NamedTuple

from shoal.actor_handle import ActorHandle
from shoal.api import get_actor, remote
from shoal.util.collective.types import Backend

Address = tuple[str, int]
_MAX_MEMBERS = 100_000


class Seat(NamedTuple):
    world_size: int
    rank: int
    backend: Backend
    timeout_ms: int | None


class _Arrival(NamedTuple):
    seat: Seat
    address: Address | None
    answer: asyncio.Future[Address | None]


class Rendezvous:
    __shoal_movable__ = True  # between meetings, when no one has arrived

    def __init__(self) -> None:
        self._declared: dict[str, Seat] = {}
        self._arrivals: dict[int, _Arrival] = {}

    async def declare(self, seats: dict[str, Seat]) -> None:
        self._declared = seats

    async def seat_of(self, actor_id: str) -> Seat | None:
        return self._declared.get(actor_id)

    async def absent(self, world_size: int) -> list[int]:
        return [rank for rank in range(world_size) if rank not in self._arrivals]

    async def meet(self, seat: Seat, address: Address | None) -> Address | None:
        # Whoever came first gives way, since it may have died and be the one who has come again.
        for rank, other in list(self._arrivals.items()):
            differs = (other.seat.world_size, other.seat.backend) != (seat.world_size, seat.backend)
            if differs or rank == seat.rank:
                del self._arrivals[rank]
                other.answer.set_exception(ValueError(_clash(other.seat, seat)))
        answer = asyncio.get_running_loop().create_future()
        self._arrivals[seat.rank] = arrival = _Arrival(seat, address, answer)
        if len(self._arrivals) == seat.world_size:
            arrivals, self._arrivals = self._arrivals, {}
            for each in arrivals.values():
                each.answer.set_result(arrivals[0].address)
        try:
            return await asyncio.shield(arrival.answer)
        finally:
            if self._arrivals.get(seat.rank) is arrival:
                del self._arrivals[seat.rank]


def _clash(first: Seat, second: Seat) -> str:
    one, other = (
        f"rank {s.rank} of {s.world_size} over {s.backend.value}" for s in (first, second)
    )
    return f"This process joined as {one}, and then another as {other}."


def open_rendezvous(group_name: str) -> ActorHandle[Any]:
    options = {"name": _actor_name(group_name), "get_if_exists": True, "num_cpus": 0}
    # It must not take a bundle of its first caller's placement group.
    options |= {"scheduling_strategy": "DEFAULT", "max_concurrency": _MAX_MEMBERS}
    return remote(Rendezvous).options(**options).remote()


def find_rendezvous(group_name: str) -> ActorHandle[Any] | None:
    try:
        return get_actor(_actor_name(group_name))
    except ValueError:
        return None


def _actor_name(group_name: str) -> str:
    return f"collective group {group_name}"
