"""Arithmetic on a `Capacity`, shared by the ledger and the view so that the two agree."""

from __future__ import annotations

from collections.abc import Iterable

from shoal.model.resources import GPU, IMPLICIT_PREFIX, UNIT, Amounts, Capacity
from shoal.scheduling import devices
from shoal.scheduling.devices import Shares


def copy_of(capacity: Capacity) -> Capacity:
    return Capacity(capacity.amounts.copy(), capacity.gpus.copy())


def held_by(capacity: Capacity, name: str) -> int:
    if (amount := capacity.amounts.get(name)) is not None:
        return amount
    return UNIT if name.startswith(IMPLICIT_PREFIX) else 0


def amount_of(amounts: Amounts, resource: str) -> int:
    for name, amount in amounts:
        if name == resource:
            return amount
    return 0


def add_up(requests: Iterable[Amounts]) -> Amounts:
    """The sum of several requests. Its GPU amount says nothing about devices."""
    totals: dict[str, int] = {}
    for amounts in requests:
        for name, amount in amounts:
            totals[name] = totals.get(name, 0) + amount
    return tuple(totals.items())


def covers(capacity: Capacity, amounts: Amounts) -> bool:
    """Whether the sums suffice, whatever the devices have."""
    return all(held_by(capacity, name) >= amount for name, amount in amounts)


def fits(capacity: Capacity, amounts: Amounts) -> bool:
    left = capacity.amounts
    for name, amount in amounts:
        if left.get(name, 0) < amount and held_by(capacity, name) < amount:
            return False
        if name == GPU:
            if amount <= UNIT:
                if max(capacity.gpus, default=0) < amount:
                    return False
            elif devices.pick(capacity.gpus, amount) is None:
                return False
    return True


def shares_for(capacity: Capacity, amounts: Amounts) -> Shares | None:
    """The devices that a request would get, which may be none, or None if it does not fit."""
    left = capacity.amounts
    shares: Shares | None = ()
    for name, amount in amounts:
        if left.get(name, 0) < amount and held_by(capacity, name) < amount:
            return None
        if name == GPU:
            shares = devices.pick(capacity.gpus, amount)
    return shares


def shares_for_all(capacity: Capacity, requests: list[Amounts]) -> list[Shares] | None:
    """The same for several requests at once."""
    total = add_up(requests)
    if not covers(capacity, total):
        return None
    if not amount_of(total, GPU):
        return [()] * len(requests)
    return devices.pack(capacity.gpus, [amount_of(amounts, GPU) for amounts in requests])


def copies(capacity: Capacity, amounts: Amounts, most: int) -> int:
    """An upper bound on how many such requests fit, which is exact for valid GPU amounts."""
    for name, amount in amounts:
        if name == GPU:
            most = min(most, devices.copies(capacity.gpus, amount))
        elif amount:
            most = min(most, held_by(capacity, name) // amount)
    return most


def take(capacity: Capacity, amounts: Amounts, shares: Shares = ()) -> None:
    left = capacity.amounts
    for name, amount in amounts:
        left[name] = held_by(capacity, name) - amount
    for device, amount in shares:
        capacity.gpus[device] -= amount


def give(capacity: Capacity, amounts: Amounts, shares: Shares = ()) -> None:
    left = capacity.amounts
    for name, amount in amounts:
        left[name] = total = held_by(capacity, name) + amount
        if total == UNIT and name.startswith(IMPLICIT_PREFIX):
            del left[name]
    for device, amount in shares:
        capacity.gpus[device] += amount


def take_what_is_left(capacity: Capacity, amounts: Amounts, shares: Shares) -> None:
    """Like `take`, but stops at zero."""
    left = capacity.amounts
    for name, amount in amounts:
        if held := held_by(capacity, name):
            left[name] = max(0, held - amount)
    if shares:
        gpus = capacity.gpus
        for device, amount in shares:
            gpus[device] = max(0, gpus[device] - amount)
        left[GPU] = sum(gpus)
