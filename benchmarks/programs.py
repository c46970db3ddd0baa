"""Whole programs on Shoal, Ray and Dask, in turns, beside their floor.

    python benchmarks/programs.py [--ray PYTHON] [--dask PYTHON] [--runs N] [PROGRAM ...]

Each rival is named by a Python that has it, numpy and pandas installed. A program's floor is its
CPU time in one process with no engine, divided by the two CPUs that every engine gets.
"""

import argparse
import os
import statistics
import sys

from engines import CPUS, measure
from program_workloads import PROGRAMS


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROGRAM", help=", ".join(PROGRAMS))
    parser.add_argument("--ray", metavar="PYTHON")
    parser.add_argument("--dask", metavar="PYTHON")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.names) - set(PROGRAMS):
        parser.error(f"there is no program {unknown.pop()}")
    names = options.names or list(PROGRAMS)
    rivals = {name: python for name in ("ray", "dask") if (python := getattr(options, name))}
    pythons = {"shoal": sys.executable, "loop": sys.executable, **rivals}
    os.environ["OMP_NUM_THREADS"] = "1"  # or the loop would use both cores, and spin on them

    runs = [
        {e: measure("program_workloads.py", python, e, names) for e, python in pythons.items()}
        for _ in range(options.runs)
    ]
    titles = ["shoal, ms", "floor, ms", "/ floor", *(f"x {each}" for each in rivals)]
    print(f"{'':18}" + "".join(f"{each:>11}" for each in titles))
    for name in names:
        seconds = {e: statistics.median(run[e][name] for run in runs) for e in pythons}
        own_s, floor_s = seconds["shoal"], seconds["loop"] / CPUS
        row = [1000 * own_s, 1000 * floor_s, own_s / floor_s, *(seconds[e] / own_s for e in rivals)]
        print(f"{name:18}" + "".join(f"{each:11.2f}" for each in row))


if __name__ == "__main__":
    main()
