"""A node's own account of its resources. Every view of the node is only a copy of this.

A booking draws on one account: the node's, or that of a bundle, which was itself drawn from the
node's. When a bundle is released, all of it returns to the node, and the bookings still inside it
move to the node's account, so that their part stays taken until they end.
"""

from __future__ import annotations

from collections.abc import Iterable

from shoal.model.resources import CPU, Amounts, Capacity, Demand, NodeLoad
from shoal.scheduling.capacity import (
    amount_of,
    copy_of,
    fits,
    give,
    shares_for,
    shares_for_all,
    take,
)
from shoal.scheduling.devices import Shares


class Booking:
    """Resources that a lease or an actor holds."""

    __slots__ = ("demand", "committed", "gpus", "bundle_index", "held", "shares", "bundle", "live")

    def __init__(
        self, demand: Demand, committed: bool, shares: Shares, bundle: _Bundle | None
    ) -> None:
        self.demand = demand
        self.committed = committed
        self.gpus: tuple[int, ...] = tuple([device for device, _ in shares]) if shares else ()
        self.bundle_index = -1 if bundle is None else bundle.index
        self.held = demand.amounts  # less the CPU while that is lent
        self.shares = shares
        self.bundle = bundle
        self.live = True


class _Bundle:
    __slots__ = ("index", "amounts", "shares", "total", "free", "bookings")

    def __init__(self, index: int, amounts: Amounts, shares: Shares, device_count: int) -> None:
        self.index = index
        self.amounts = amounts
        self.shares = shares
        self.total = Capacity({}, [0] * device_count)
        give(self.total, amounts, shares)
        self.free = copy_of(self.total)
        self.bookings: set[Booking] = set()


class NodeLedger:
    def __init__(self, total: Capacity) -> None:
        self._free = copy_of(total)
        self._uncommitted = copy_of(total)
        self._groups: dict[bytes, dict[int, _Bundle]] = {}
        self._booking_count = 0

    def book(self, demand: Demand, committed: bool) -> Booking | None:
        """Takes what an actor (`committed`) or a task lease needs, or None if there is no room."""
        if demand.group_id is None:
            shares = shares_for(self._free, demand.amounts)
            return None if shares is None else self._open(Booking(demand, committed, shares, None))
        for bundle in self._bundles_for(demand):
            shares = shares_for(bundle.free, demand.amounts)
            if shares is not None:
                booking = Booking(demand, committed, shares, bundle)
                bundle.bookings.add(booking)
                return self._open(booking)
        return None

    def release(self, booking: Booking) -> None:
        if not booking.live:
            return
        booking.live = False
        self._booking_count -= 1
        self._credit(booking, booking.held, booking.shares)
        if booking.bundle is not None:
            booking.bundle.bookings.remove(booking)

    def lend_cpu(self, booking: Booking) -> None:
        """Frees the CPU of work that is blocked."""
        cpu = amount_of(booking.held, CPU)
        if cpu and booking.live:
            booking.held = tuple([entry for entry in booking.held if entry[0] != CPU])
            self._credit(booking, ((CPU, cpu),), ())

    def reclaim_cpu(self, booking: Booking) -> None:
        """Takes a lent CPU back at once, even if other work has booked it since."""
        amounts = booking.demand.amounts
        if booking.held is not amounts and booking.live:
            booking.held = amounts
            self._debit(booking, ((CPU, amount_of(amounts, CPU)),), ())

    def reserve_bundles(self, group_id: bytes, bundles: dict[int, Demand]) -> bool:
        """Reserves all of them or none. Those that are already here stay as they are."""
        reserved = self._groups.get(group_id, {})
        new = [index for index in sorted(bundles) if index not in reserved]
        all_shares = shares_for_all(self._free, [bundles[index].amounts for index in new])
        if all_shares is None:
            return False
        for index, shares in zip(new, all_shares, strict=True):
            amounts = bundles[index].amounts
            take(self._free, amounts, shares)
            take(self._uncommitted, amounts, shares)
            reserved[index] = _Bundle(index, amounts, shares, len(self._free.gpus))
        if reserved:
            self._groups[group_id] = reserved
        return True

    def release_bundles(self, group_id: bytes, indices: Iterable[int] | None = None) -> None:
        """What is not booked returns at once, and the rest as its bookings are released."""
        reserved = self._groups.get(group_id)
        if reserved is None:
            return
        for index in list(reserved if indices is None else indices):
            bundle = reserved.pop(index, None)
            if bundle is None:
                continue
            give(self._free, bundle.amounts, bundle.shares)
            give(self._uncommitted, bundle.amounts, bundle.shares)
            for booking in bundle.bookings:
                booking.bundle = None
                self._debit(booking, booking.held, booking.shares)
        if not reserved:
            del self._groups[group_id]

    def bundles(self) -> dict[bytes, list[int]]:
        return {group_id: sorted(reserved) for group_id, reserved in self._groups.items()}

    def fits_bundles(self, demand: Demand) -> bool:
        """Whether a bundle here that the demand may use would fit it when empty."""
        return any(fits(bundle.total, demand.amounts) for bundle in self._bundles_for(demand))

    def is_idle(self) -> bool:
        """Whether the node has no bundle and no booking, not even one of nothing."""
        return not self._booking_count and not self._groups

    def load(self) -> NodeLoad:
        return NodeLoad(_report(self._free), _report(self._uncommitted))

    def _bundles_for(self, demand: Demand) -> Iterable[_Bundle]:
        reserved = self._groups.get(demand.group_id or b"", {})
        if demand.bundle_index < 0:
            return reserved.values()
        bundle = reserved.get(demand.bundle_index)
        return () if bundle is None else (bundle,)

    def _open(self, booking: Booking) -> Booking:
        self._booking_count += 1
        self._debit(booking, booking.held, booking.shares)
        return booking

    def _debit(self, booking: Booking, amounts: Amounts, shares: Shares) -> None:
        if booking.bundle is not None:
            take(booking.bundle.free, amounts, shares)
            return
        take(self._free, amounts, shares)
        if booking.committed:
            take(self._uncommitted, amounts, shares)

    def _credit(self, booking: Booking, amounts: Amounts, shares: Shares) -> None:
        if booking.bundle is not None:
            give(booking.bundle.free, amounts, shares)
            return
        give(self._free, amounts, shares)
        if booking.committed:
            give(self._uncommitted, amounts, shares)


def _report(capacity: Capacity) -> Capacity:
    copy = copy_of(capacity)
    # Only the CPU is lent, so only it can be overdrawn.
    if copy.amounts.get(CPU, 0) < 0:
        copy.amounts[CPU] = 0
    return copy
