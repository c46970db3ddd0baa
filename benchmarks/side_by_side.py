"""Shoal against Ray, Dask and ProcessPoolExecutor, in turns, as ratios.

    python benchmarks/side_by_side.py [--ray PYTHON] [--dask PYTHON] [--runs N] [WORKLOAD ...]

Each rival is named by a Python that has it and numpy installed. Every engine gets two CPUs and a
process of its own, and runs the workloads of `call_workloads.py` that it can.
"""

import statistics
import sys

from call_workloads import WORKLOADS
from engines import choices, in_turns


def main():
    names, rivals, count = choices(__doc__, "workload", WORKLOADS)
    pythons = {"shoal": sys.executable, **rivals, "pool": sys.executable}
    runs = in_turns("call_workloads.py", pythons, names, count)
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
        if "ray" in rates:
            over_ray.append(rates["shoal"] / rates["ray"])
    if over_ray:
        mean = statistics.geometric_mean(over_ray)
        print(f"Geometric mean of these {len(over_ray)}: {mean:.1f} x ray")


if __name__ == "__main__":
    main()
