"""The groups that this process is in."""

from __future__ import annotations

import time
import warnings
from collections.abc import Sequence
from typing import Any

from shoal.actor_handle import ActorHandle
from shoal.api import cancel, get, wait
from shoal.exceptions import RayActorError
from shoal.runtime_context import get_runtime_context
from shoal.util.collective import transport
from shoal.util.collective.rendezvous import Address, Seat, find_rendezvous, open_rendezvous
from shoal.util.collective.types import Backend
from shoal.util.lookups import get_node_ip_address

_PATIENCE_S = 30.0  # before a member says whom it is waiting for


class Member:
    def __init__(self, group_name: str, seat: Seat) -> None:
        if not transport.is_backend_available(seat.backend):
            needs = "torch" if seat.backend is Backend.GLOO else "a GPU, and torch built for CUDA"
            raise RuntimeError(f"The backend {seat.backend.value} needs {needs}.")
        self.seat = seat
        self._name = group_name
        self._ip = get_node_ip_address()
        self._store = self._address = self._group = None
        if seat.rank == 0:
            self._store, self._address = transport.serve_store(self._ip, seat)
        self._arrive()

    def process_group(self) -> Any:
        """Waits for the other members, the first time."""
        if self._group is None:
            self._group = transport.connect(self._ip, self.seat, self._store, self._meet())
        return self._group

    def leave(self) -> None:
        if self._group is None:
            cancel(self._answer)
        elif self.seat.backend is Backend.NCCL:
            self._group.shutdown()

    def _arrive(self) -> None:
        self._rendezvous = open_rendezvous(self._name)
        self._answer = self._rendezvous.meet.remote(self.seat, self._address)

    def _meet(self) -> Address:
        deadline = time.monotonic() + transport.timeout_of(self.seat).total_seconds()
        while True:
            left_s = max(0.0, deadline - time.monotonic())
            try:
                if wait([self._answer], timeout=min(left_s, _PATIENCE_S))[0]:
                    return get(self._answer)  # type: ignore[no-any-return]
                absent = get(self._rendezvous.absent.remote(self.seat.world_size))
            except RayActorError:  # it went with an earlier group of this name, or had to move
                if not left_s:
                    raise
                self._arrive()
                continue
            news = f"The ranks {absent} have not joined the collective group {self._name!r}."
            if left_s <= _PATIENCE_S:
                raise TimeoutError(news)
            warnings.warn(f"{news} Still waiting.", stacklevel=2)


_members: dict[str, Member] = {}
_declared: dict[str, ActorHandle[Any]] = {}


def init_collective_group(
    world_size: int,
    rank: int,
    backend: Backend | str = Backend.NCCL,
    group_name: str = "default",
    gloo_timeout: int | None = None,
) -> None:
    """Call it in each member. Over Gloo it returns when all have."""
    seat = _seat(group_name, world_size, rank, backend, gloo_timeout)
    if group_name in _members:
        raise RuntimeError(f"This process is in the collective group {group_name!r} already.")
    _join(group_name, seat)


def create_collective_group(
    actors: Sequence[ActorHandle[Any]],
    world_size: int,
    ranks: Sequence[int],
    backend: Backend | str = Backend.NCCL,
    group_name: str = "default",
    gloo_timeout: int | None = None,
) -> None:
    """Declares a group from outside. Each actor joins at its first operation."""
    seats = {
        actor._actor_id.hex(): _seat(group_name, world_size, rank, backend, gloo_timeout)
        for actor, rank in zip(actors, ranks, strict=False)
    }
    if not len(actors) == len(seats) == world_size or sorted(ranks) != list(range(world_size)):
        raise ValueError(
            f"A group of {world_size} takes that many different actors, and each rank once. "
            f"These are {len(actors)} actors, with the ranks {list(ranks)}."
        )
    rendezvous = open_rendezvous(group_name)
    get(rendezvous.declare.remote(seats))
    _declared[group_name] = rendezvous


def destroy_collective_group(group_name: str = "default") -> None:
    _declared.pop(group_name, None)
    if member := _members.pop(group_name, None):
        member.leave()


def is_group_initialized(group_name: str = "default") -> bool:
    return group_name in _members


def get_rank(group_name: str = "default") -> int:
    """-1 outside the group."""
    seat = _own_seat(group_name)
    return -1 if seat is None else seat.rank


def get_collective_group_size(group_name: str = "default") -> int:
    """-1 outside the group."""
    seat = _own_seat(group_name)
    return -1 if seat is None else seat.world_size


def member_of(group_name: str) -> Member:
    if group_name not in _members:
        if (seat := _own_seat(group_name)) is None:
            raise RuntimeError(
                f"This process is in no collective group {group_name!r}. "
                "Call init_collective_group here, or create_collective_group for this actor. "
                "One that has restarted, or that a drain has moved, must join again."
            )
        _join(group_name, seat)
    return _members[group_name]


def _seat(name: str, size: int, rank: int, backend: Backend | str, timeout_ms: int | None) -> Seat:
    if not (isinstance(name, str) and name):
        raise ValueError(f"group_name must be a string that is not empty, not {name!r}.")
    if not 0 <= rank < size:
        raise ValueError(f"A group of {size} has no rank {rank}.")
    if timeout_ms is not None and timeout_ms <= 0:
        raise ValueError(f"gloo_timeout must be positive, not {timeout_ms}.")
    return Seat(size, rank, Backend(backend), timeout_ms)


def _join(group_name: str, seat: Seat) -> None:
    member = Member(group_name, seat)
    if seat.backend is Backend.GLOO:  # NCCL connects at the first operation
        try:
            member.process_group()
        except BaseException:
            member.leave()
            raise
    _members[group_name] = member


def _own_seat(group_name: str) -> Seat | None:
    if group_name in _members:
        return _members[group_name].seat
    actor_id = get_runtime_context().get_actor_id()
    rendezvous = actor_id and find_rendezvous(group_name)
    return get(rendezvous.seat_of.remote(actor_id)) if rendezvous else None
