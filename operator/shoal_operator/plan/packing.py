"""Packs waiting work onto the nodes that exist, then onto replicas that could be started.

First fit, largest first. It is a forecast and no reservation: the runtime places the work itself.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product

from shoal_operator.plan.runtime import Demand, PendingGroup, Shape

# Ray Serve's `max_replicas_per_node` asks for a share of such a resource.
_ONE_ON_EVERY_NODE = "node:__internal_implicit_resource_"
_EPSILON = 1e-6
_ACCELERATORS = ("GPU", "TPU", "neuron_cores")


@dataclass
class Bin:
    """The room on one node."""

    free: dict[str, float]
    gpus: list[float]
    labels: dict[str, str]
    id: str = ""
    used: bool = False

    @classmethod
    def empty(cls, total: dict[str, float], labels: dict[str, str], id: str = "") -> Bin:
        return cls(dict(total), [1.0] * int(total.get("GPU", 0)), labels, id)

    def copy(self) -> Bin:
        return Bin(dict(self.free), list(self.gpus), self.labels, self.id, self.used)

    @property
    def accelerated(self) -> bool:
        return any(self.free.get(name) for name in _ACCELERATORS)

    def _left(self, name: str) -> float:
        return self.free.get(name, 1 if name.startswith(_ONE_ON_EVERY_NODE) else 0)

    def room(self, shape: Shape, most: int) -> int:
        """How many of the shape fit, up to `most`."""
        if not all(matches(self.labels.get(key), wanted) for key, wanted in shape.selector):
            return 0
        fits = float(most)
        for name, need in shape.resources.items():
            if need <= 0:
                continue
            if name != "GPU":
                fits = min(fits, self._left(name) / need)
            elif need < 1:  # a share cannot span two devices
                fits = min(fits, sum(int(free / need + _EPSILON) for free in self.gpus))
            else:
                fits = min(fits, sum(free > 1 - _EPSILON for free in self.gpus) / math.ceil(need))
        return max(0, int(fits + _EPSILON))

    def take(self, shape: Shape, most: int) -> int:
        count = self.room(shape, most)
        if count:
            self.used = True
            for name, need in shape.resources.items():
                self.free[name] = self._left(name) - need * count
            self._take_gpus(shape.resources.get("GPU", 0), count)
        return count

    def _take_gpus(self, need: float, count: int) -> None:
        share, shares = (need, count) if need < 1 else (1, count * math.ceil(need))
        if share:
            self.gpus.sort()
            for index, free in enumerate(self.gpus):
                taken = min(shares, int(free / share + _EPSILON))
                self.gpus[index] -= taken * share
                shares -= taken


@dataclass(frozen=True)
class Supply:
    """What a worker group could add."""

    group: str
    node: Bin
    hosts: int
    room: int  # in replicas
    stuck: bool = False  # its pods do not start, so any other group is tried first


def matches(value: str | None, wanted: str) -> bool:
    if wanted.startswith("!"):
        return not matches(value, wanted[1:])
    if wanted == "exists()":
        return value is not None
    if wanted.startswith("in(") and wanted.endswith(")"):
        return value in [each.strip() for each in wanted[3:-1].split(",")]
    return value == wanted


@dataclass
class Packer:
    bins: list[Bin]
    supplies: Sequence[Supply]
    opened: Counter[str] = field(default_factory=Counter)  # new replicas by group

    def pack(self, demand: Iterable[Demand]) -> None:
        for each in sorted(demand, key=lambda each: _size(each.shape), reverse=True):
            left = each.count
            bins = self.bins
            while True:
                for shape, target in product(each.shapes, bins):
                    if left:
                        left -= target.take(shape, left)
                if not left or not (bins := self._open(each.shapes, left)):
                    break

    def pack_group(self, group: PendingGroup) -> None:
        """All of its bundles or none: half a group would be paid for and never used."""
        before = [each.copy() for each in self.bins], self.opened.copy()
        bundles = sorted(bundles_of(group), key=_size, reverse=True)
        apart = group.strategy == "STRICT_SPREAD"
        barred = {id(each) for each in self.bins if apart and each.id in group.placed_node_ids}
        for index, shape in enumerate(bundles):
            free = (each for each in self.bins if id(each) not in barred)
            target = next((each for each in free if each.room(shape, 1)), None)
            if target is None:
                opened = self._open([shape], 1 if apart else len(bundles) - index)
                if not opened:
                    self.bins, self.opened = before
                    return
                target = opened[0]
            target.take(shape, 1)
            if apart:
                barred.add(id(target))

    def _open(self, shapes: Sequence[Shape], count: int) -> list[Bin]:
        """A replica for the first of the shapes that a group can really supply."""
        offers = [best for shape in shapes if (best := self._best_supply(shape, count))]
        if not offers:
            return []
        best = min(offers, key=lambda supply: supply.stuck)
        self.opened[best.group] += 1
        bins = [best.node.copy() for _ in range(best.hosts)]
        self.bins += bins
        return bins

    def _best_supply(self, shape: Shape, count: int) -> Supply | None:
        fitting = [supply for supply in self.supplies if supply.node.room(shape, 1)]
        # Even when the plain groups are full: waiting is cheaper than an idle accelerator.
        fitting = [supply for supply in fitting if not supply.node.accelerated] or fitting
        fitting = [supply for supply in fitting if self.opened[supply.group] < supply.room]
        if not fitting:
            return None
        return max(fitting, key=lambda supply: (not supply.stuck, *_yield(supply, shape, count)))


def bundles_of(group: PendingGroup) -> list[Shape]:
    """What must each fit on one node."""
    if group.strategy != "STRICT_PACK":
        return group.bundles
    total: dict[str, float] = {}
    for bundle in group.bundles:
        for name, amount in bundle.resources.items():
            total[name] = total.get(name, 0) + amount
    return [Shape(total, tuple(pair for bundle in group.bundles for pair in bundle.selector))]


def _size(shape: Shape) -> tuple[float, ...]:
    need = shape.resources
    return need.get("GPU", 0), len(need) + len(shape.selector), need.get("CPU", 0)


def _yield(supply: Supply, shape: Shape, count: int) -> tuple[float, int]:
    """The share of a new replica that the work would use, and how much of the work it holds."""
    held = min(count, supply.node.room(shape, count) * supply.hosts)
    shares = [
        shape.resources.get(name, 0) * held / (total * supply.hosts)
        for name, total in supply.node.free.items()
        if 0 < total < math.inf and (name in shape.resources or not name.endswith("memory"))
    ]
    return round(sum(shares) / len(shares), 3) if shares else 0, held
