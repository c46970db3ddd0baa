"""Decisions a second of the real scheduling code, on simulated clusters of several sizes.

Each decision includes what follows from it: the debit, and a report from a node. The cluster is
kept about 70% full, so that most requests leave their own node. A quarter of the nodes have GPUs.
"""

from __future__ import annotations

import argparse
import random
import statistics
import time
from collections import deque
from collections.abc import Callable
from itertools import cycle

from shoal.model.resources import NODE_ID_LABEL, UNIT, Capacity, Demand, NodeInfo, to_amounts
from shoal.model.settings import Settings
from shoal.scheduling.bundles import place_bundles
from shoal.scheduling.ledger import Booking, NodeLedger
from shoal.scheduling.policy import Verdict, choose_node
from shoal.scheduling.view import ClusterView

CPUS_PER_NODE = 8
FILL = 0.7

Step = Callable[[], None]


class Simulation:
    """A ledger for each node, and the one view that they all report to."""

    def __init__(self, size: int) -> None:
        self.rng = random.Random(0)
        self.view = ClusterView(Settings(), self.rng)
        self.ledgers: dict[bytes, NodeLedger] = {}
        self.running: deque[tuple[bytes, Booking]] = deque()
        for number in range(size):
            node_id = self.rng.randbytes(14)
            gpus = 0 if number % 4 else 8
            total = Capacity(dict(to_amounts({"CPU": CPUS_PER_NODE, "GPU": gpus})), [UNIT] * gpus)
            labels = {NODE_ID_LABEL: node_id.hex(), "zone": "abc"[number % 3]}
            self.ledgers[node_id] = NodeLedger(total)
            self.view.add_node(NodeInfo(node_id, total, labels), self.ledgers[node_id].load())
        self.local = next(iter(self.ledgers))
        for _ in range(int(size * CPUS_PER_NODE * FILL)):
            self.start(Demand(to_amounts({"CPU": 1}), spread=True))

    def start(self, demand: Demand, committed: bool = False) -> bool:
        choice = choose_node(self.view, demand, self.local, committed=committed)
        if choice.verdict is not Verdict.FREE or choice.node_id is None:
            return False
        self.view.debit(choice.node_id, demand, committed)
        booking = self.ledgers[choice.node_id].book(demand, committed)
        assert booking is not None
        self.running.append((choice.node_id, booking))
        return True

    def finish_oldest(self) -> None:
        node_id, booking = self.running.popleft()
        self.ledgers[node_id].release(booking)
        self.view.update(node_id, self.ledgers[node_id].load())

    def tasks(self, demands: list[Demand], committed: bool = False) -> Step:
        upcoming = cycle(demands)

        def step() -> None:
            if self.start(next(upcoming), committed):
                self.finish_oldest()

        return step

    def groups(self, count: int, strategy: str) -> Step:
        bundles = dict.fromkeys(range(count), demand_for(CPU=0.5))

        def step() -> None:
            placement = place_bundles(self.view, bundles, strategy, {}) or {}
            for index, node_id in placement.items():
                self.view.debit_bundles(node_id, [bundles[index]])
            for node_id in set(placement.values()):
                self.view.update(node_id, self.ledgers[node_id].load())

        return step


def demand_for(**resources: float) -> Demand:
    return Demand(to_amounts(resources))


ONE_CPU = demand_for(CPU=1)
MIXED = [
    ONE_CPU,
    demand_for(CPU=0.5),
    demand_for(CPU=2),
    demand_for(CPU=1, GPU=0.6),
    demand_for(CPU=1, GPU=2),
    Demand(ONE_CPU.amounts, selector=(("zone", "in(a,b)"),)),
    Demand(ONE_CPU.amounts, spread=True),
    demand_for(CPU=1000),
]
WORKLOADS: dict[str, Callable[[Simulation], Step]] = {
    "tasks": lambda nodes: nodes.tasks([ONE_CPU]),
    "spread tasks": lambda nodes: nodes.tasks([Demand(ONE_CPU.amounts, spread=True)]),
    "actors": lambda nodes: nodes.tasks([ONE_CPU], committed=True),
    "8 kinds of task": lambda nodes: nodes.tasks(MIXED),
    "each task a new kind": lambda nodes: nodes.tasks(
        [demand_for(CPU=1 - number / UNIT) for number in range(1000)]
    ),
    "groups of 1": lambda nodes: nodes.groups(1, "PACK"),
    "groups of 4, PACK": lambda nodes: nodes.groups(4, "PACK"),
    "groups of 4, SPREAD": lambda nodes: nodes.groups(4, "SPREAD"),
}


def rate(step: Step, duration_s: float) -> float:
    """Steps a second of this process's CPU time, which other processes disturb less."""
    start, count = time.process_time(), 0
    while (elapsed_s := time.process_time() - start) < duration_s:
        for _ in range(50):
            step()
        count += 50
    return count / elapsed_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1, 20, 200, 2000])
    parser.add_argument("--seconds", type=float, default=0.2, help="length of each run")
    parser.add_argument("--runs", type=int, default=3, help="the median of these is reported")
    options = parser.parse_args()
    print(f"{'decisions/s, by nodes':<24}" + "".join(f"{size:>10,}" for size in options.nodes))
    for name, workload in WORKLOADS.items():
        row = f"{name:<24}"
        for size in options.nodes:
            step = workload(Simulation(size))
            rates = [rate(step, options.seconds) for _ in range(options.runs)]
            row += f"{statistics.median(rates):>10,.0f}"
        print(row, flush=True)


if __name__ == "__main__":
    main()
