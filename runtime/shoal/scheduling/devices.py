"""Which GPUs a request gets. A fraction lies on one device, and a whole GPU is an unused one.

`gpus` is always what each device has left, and is never changed here.
"""

from __future__ import annotations

from collections.abc import Sequence

from shoal.model.resources import UNIT

Shares = tuple[tuple[int, int], ...]  # (device index, amount)

# Packing fractions is NP-hard, so the search that follows a failed best fit has limits.
_MAX_SEARCHED_FRACTIONS = 32
_MAX_DEAD_ENDS = 500


class Budget:
    """The steps left to the searches of one placement. Without any, only best fit is tried."""

    __slots__ = ("steps",)

    def __init__(self, steps: int) -> None:
        self.steps = steps


def pick(gpus: list[int], amount: int) -> Shares | None:
    """The devices for one request. Best fit keeps whole devices whole."""
    if amount <= UNIT:
        device = _best_fit(gpus, amount)
        return None if device is None else ((device, amount),)
    packed = pack(gpus, (amount,))
    return None if packed is None else packed[0]


def pack(
    gpus: list[int], amounts: Sequence[int], budget: Budget | None = None
) -> list[Shares] | None:
    """The devices for several requests at once. Success does not depend on their order."""
    if sum(amounts) > sum(gpus):
        return None
    left = list(gpus)
    unused = [device for device in reversed(range(len(gpus))) if gpus[device] >= UNIT]
    shares: list[Shares] = []
    for amount in amounts:
        if amount // UNIT > len(unused):
            return None
        shares.append(tuple((unused.pop(), UNIT) for _ in range(amount // UNIT)))
        for device, _ in shares[-1]:
            left[device] = 0

    requests = [request for request, amount in enumerate(amounts) if amount % UNIT]
    requests.sort(key=lambda request: -(amounts[request] % UNIT))
    fractions = [amounts[request] % UNIT for request in requests]
    devices = _best_fit_each(list(left), fractions)
    if (
        devices is None
        and fractions[0] > fractions[-1]
        and len(fractions) <= _MAX_SEARCHED_FRACTIONS
    ):
        devices = _search(left, fractions, set(), budget)
    if devices is None:
        return None
    for request, device, fraction in zip(requests, devices, fractions, strict=True):
        shares[request] += ((device, fraction),)
    return shares


def can_pack(gpus: list[int], amounts: Sequence[int], budget: Budget) -> bool:
    """If so, `pack` succeeds."""
    if not amounts:
        return True
    first = amounts[0]
    if amounts.count(first) == len(amounts) and (first < UNIT or first % UNIT == 0):
        return copies(gpus, first) >= len(amounts)
    budget.steps -= len(amounts)
    return pack(gpus, amounts, budget) is not None


def copies(gpus: list[int], amount: int) -> int:
    """How many requests of this size fit. For a size such as 1.5 it is an upper bound."""
    if amount < UNIT:
        return sum([left // amount for left in gpus])
    return gpus.count(UNIT) // (amount // UNIT)


def _best_fit(gpus: list[int], amount: int) -> int | None:
    enough = [left for left in gpus if left >= amount]
    return gpus.index(min(enough)) if enough else None


def _best_fit_each(left: list[int], fractions: list[int]) -> list[int] | None:
    devices = []
    for fraction in fractions:
        device = _best_fit(left, fraction)
        if device is None:
            return None
        left[device] -= fraction
        devices.append(device)
    return devices


def _search(
    left: list[int], fractions: list[int], dead_ends: set[tuple[int, ...]], budget: Budget | None
) -> list[int] | None:
    if not fractions:
        return []
    if budget is not None:
        budget.steps -= 1
        if budget.steps < 0:
            return None
    state = tuple(sorted(left))
    if state in dead_ends or len(dead_ends) >= _MAX_DEAD_ENDS:
        return None
    fraction = fractions[0]
    # Devices with the same amount left are interchangeable.
    for room in sorted({room for room in left if room >= fraction}):
        device = left.index(room)
        left[device] -= fraction
        rest = _search(left, fractions[1:], dead_ends, budget)
        left[device] += fraction
        if rest is not None:
            return [device, *rest]
    dead_ends.add(state)
    return None
