"""Shoal against Ray, Dask and ProcessPoolExecutor, in turns, as ratios.

    python benchmarks/side_by_side.py [--ray PYTHON] [--dask PYTHON] [--runs N] [WORKLOAD ...]

Each rival is named by a Python that has it and numpy installed. Every engine gets two CPUs and a
process of its own, and runs the workloads of `call_workloads.py` that it can.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from call_workloads import APPLICATIONS, WORKLOADS


def measure(python, engine, names):
    command = [python, Path(__file__).with_name("call_workloads.py"), engine, *names]
    env = {**os.environ, "RAY_USAGE_STATS_ENABLED": "0"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{engine} failed:\n{done.stderr[-3000:]}")
    return json.loads([line for line in done.stdout.splitlines() if line.startswith("{")][-1])


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--ray", metavar="PYTHON")
    parser.add_argument("--dask", metavar="PYTHON")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}")
    names = options.names or list(WORKLOADS)
    pythons = {"shoal": sys.executable, "ray": options.ray, "dask": options.dask}
    pythons = {**{k: v for k, v in pythons.items() if v}, "pool": sys.executable}

    runs = [
        {engine: measure(python, engine, names) for engine, python in pythons.items()}
        for _ in range(options.runs)
    ]
    rivals = list(pythons)[1:]
    print(f"{'':22}{'shoal, a second':>16}" + "".join(f"{f'x {each}':>10}" for each in rivals))
    over_ray = []
    for name in names:
        rates = {
            engine: statistics.median(run[engine][name] for run in runs)
            for engine in pythons
            if name in runs[0][engine]
        }
        ratios = [f"{rates['shoal'] / rates[r]:.2f}" if r in rates else "-" for r in rivals]
        print(f"{name:22}{rates['shoal']:16,.1f}" + "".join(f"{each:>10}" for each in ratios))
        if "ray" in rates and name not in APPLICATIONS:
            over_ray.append(rates["shoal"] / rates["ray"])
    if over_ray:
        mean = statistics.geometric_mean(over_ray)
        print(f"Geometric mean of the {len(over_ray)} that are no application: {mean:.1f} x ray")


if __name__ == "__main__":
    main()
