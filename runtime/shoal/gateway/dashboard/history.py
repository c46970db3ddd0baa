"""The last hour of each node's use, at one byte a point, so that thousands of nodes fit."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

INTERVAL_S = 5.0
POINTS = 720
CLUSTER = "cluster"

_FULL, _MISSING = 250, 255

# By the name of a series: how much is used, and how much there is.
Shares = dict[str, tuple[float, float]]


def shares_of(sample: dict[str, Any], total: dict[str, float], free: dict[str, float]) -> Shares:
    gpus, store = sample["gpus"], sample["store"]
    shares = {
        "cpu": (sample["cpu_percent"] * sample["cpus"] / 100, sample["cpus"]),
        "memory": (sample["memory_used_bytes"], sample["memory_bytes"]),
        "store": (store["used_bytes"], store["capacity_bytes"]),
        "store_pinned": (store["pinned_bytes"], store["capacity_bytes"]),
    }
    for name in ("CPU", "GPU"):
        amount = total.get(name, 0)
        shares[f"{name.lower()}_booked"] = amount - free.get(name, 0), amount
    # A GPU that its driver says nothing of has no memory, and is not the same as an idle one.
    known = {index: gpu for index, gpu in enumerate(gpus) if gpu["memory_bytes"]}
    shares["gpu"] = sum(gpu["percent"] for gpu in known.values()), 100 * len(known)
    shares["gpu_memory"] = (
        sum(gpu["memory_used_bytes"] for gpu in gpus),
        sum(gpu["memory_bytes"] for gpu in gpus),
    )
    for index, gpu in known.items():
        shares[f"gpu/{index}"] = gpu["percent"], 100
        shares[f"gpu_memory/{index}"] = gpu["memory_used_bytes"], gpu["memory_bytes"]
    return {name: share for name, share in shares.items() if share[1]}


class History:
    def __init__(self) -> None:
        self._times: list[float] = []
        # By node. Every series ends at the last of the times.
        self._series: dict[str, dict[str, bytearray]] = {}

    def add(self, time: float, nodes: dict[str, Shares]) -> None:
        cluster: Shares = defaultdict(lambda: (0.0, 0.0))
        for shares in nodes.values():
            for name, (used, total) in shares.items():
                if "/" not in name:
                    cluster[name] = cluster[name][0] + used, cluster[name][1] + total
        self._times = [*self._times[1 - POINTS :], time]
        nodes = {**nodes, CLUSTER: dict(cluster)}
        for node in nodes.keys() | self._series.keys():
            series, shares = self._series.setdefault(node, {}), nodes.get(node, {})
            for name in series.keys() | shares.keys():
                points = series.setdefault(name, bytearray())
                points.append(_point(*shares[name]) if name in shares else _MISSING)
                del points[:-POINTS]
                if name not in shares and points.count(_MISSING) == len(points):
                    del series[name]
            if not series:
                del self._series[node]

    def of(self, node: str) -> dict[str, Any]:
        """Percentages, and None where the node did not answer."""
        names = self._series.get(node, {})
        series = {name: self.recent(node, name, len(self._times)) for name in names}
        return {"times": self._times, "series": series}

    def recent(self, node: str, name: str, count: int) -> list[float | None]:
        points = self._series.get(node, {}).get(name, b"")[-count:]
        known = [None if point == _MISSING else point * 100 / _FULL for point in points]
        return [*[None] * (count - len(known)), *known]


def _point(used: float, total: float) -> int:
    return round(min(max(used / total, 0), 1) * _FULL)
