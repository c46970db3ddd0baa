"""Executions a second of compiled graphs, on one node and on two, beside another engine.

    python benchmarks/graphs.py --engine ray --python PYTHON_WITH_RAY

The engines take turns, each run in a new process, and each figure is the median of the runs. Every
result is checked. On two nodes, which are both on this machine, the caller is on the first, and
the actors alternate between the second and the first.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

WARM_UP_S = 0.3
MEASURE_S = 1.0
ARRAY_BYTES = 10 * 2**20
STORE_BYTES = 2**30


class Stage:
    def echo(self, value: Any) -> Any:
        return value

    def increment(self, value: int) -> int:
        return value + 1


def rate(step: Callable[[], bool]) -> float:
    for span_s in (WARM_UP_S, MEASURE_S):
        began, count = time.perf_counter(), 0
        while (elapsed_s := time.perf_counter() - began) < span_s:
            if not step():
                raise AssertionError("a graph gave a wrong result")
            count += 1
    return count / elapsed_s


def measure_shapes(engine: Any, places: list[str]) -> dict[str, float]:
    dag = importlib.import_module(f"{engine.__name__}.dag")
    a, b, c = (engine.remote(num_cpus=0, resources={at: 1})(Stage).remote() for at in places)
    array = np.full(ARRAY_BYTES, 7, np.uint8)
    shapes: dict[str, tuple[Callable[[Any], Any], Any, Callable[[Any], bool]]] = {
        "round trip": (a.increment.bind, 1, lambda result: result == 2),
        "chain of 3": (
            lambda source: c.increment.bind(b.increment.bind(a.increment.bind(source))),
            1,
            lambda result: result == 4,
        ),
        "fan-out to 3": (
            lambda source: dag.MultiOutputNode([each.increment.bind(source) for each in (a, b, c)]),
            1,
            lambda result: result == [2, 2, 2],
        ),
        "10 MiB array": (a.echo.bind, array, lambda result: result[ARRAY_BYTES - 1] == 7),
    }

    def measure(build: Callable[[Any], Any], argument: Any, check: Callable[[Any], bool]) -> float:
        with dag.InputNode() as source:
            graph = build(source).experimental_compile()
        try:
            return rate(lambda: check(engine.get(graph.execute(argument))))
        finally:
            graph.teardown()

    return {name: measure(*shape) for name, shape in shapes.items()}


def measure_engine(name: str) -> dict[str, float]:
    engine = importlib.import_module(name)
    cluster = importlib.import_module(f"{name}.cluster_utils").Cluster()
    node = {"num_cpus": 2, "object_store_memory": STORE_BYTES}
    try:
        cluster.add_node(resources={"near": 10}, include_dashboard=False, **node)
        engine.init(address=cluster.address)
        one = measure_shapes(engine, ["near"] * 3)
        cluster.add_node(resources={"far": 10}, **node)
        two = measure_shapes(engine, ["far", "near", "far"])
    finally:
        engine.shutdown()
        cluster.shutdown()
    return {f"{shape}, one node": each for shape, each in one.items()} | {
        f"{shape}, two nodes": each for shape, each in two.items()
    }


def run_in(python: str, name: str) -> dict[str, float]:
    done = subprocess.run([python, __file__, "--measure", name], capture_output=True, text=True)
    lines = [line for line in done.stdout.splitlines() if line.startswith("{")]
    if done.returncode or not lines:
        sys.exit(f"{name} failed:\n{done.stderr[-4000:]}")
    return dict(json.loads(lines[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--engine", help="the module to compare with, such as ray")
    parser.add_argument("--python", default=sys.executable, help="a Python that has that module")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return print(json.dumps(measure_engine(options.measure)))
    if options.runs < 1:
        parser.error("--runs must be 1 or more")

    sides = [(sys.executable, "shoal")]
    if options.engine:
        sides.append((options.python, options.engine))
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    runs = [[run_in(*side) for side in sides] for _ in range(options.runs)]
    print(f"{'per second':26}" + "".join(f"{name:>10}" for _, name in sides))
    for shape in runs[0][0]:
        rates = [statistics.median(run[at][shape] for run in runs) for at in range(len(sides))]
        ratio = f"{rates[0] / rates[1]:8.1f}x" if options.engine else ""
        print(f"{shape:26}" + "".join(f"{each:10,.0f}" for each in rates) + ratio)


if __name__ == "__main__":
    main()
