"""Whole programs on Shoal, Ray and Dask, in turns, beside their floor.

    python benchmarks/programs.py [--ray PYTHON] [--dask PYTHON] [--runs N] [PROGRAM ...]

Each rival is named by a Python that has it, numpy and pandas installed. A program's floor is its
CPU time in one process with no engine, divided by the two CPUs that every engine gets.
"""

import os
import statistics
import sys

from engines import CPUS, choices, in_turns
from program_workloads import PROGRAMS


def main():
    names, rivals, count = choices(__doc__, "program", PROGRAMS)
    pythons = {"shoal": sys.executable, "loop": sys.executable, **rivals}
    os.environ["OMP_NUM_THREADS"] = "1"  # or the loop would use both cores, and spin on them
    runs = in_turns("program_workloads.py", pythons, names, count)
    titles = ["shoal, ms", "floor, ms", "/ floor", *(f"x {each}" for each in rivals)]
    print(f"{'':18}" + "".join(f"{each:>11}" for each in titles))
    for name in names:
        seconds = {e: statistics.median(run[e][name] for run in runs) for e in pythons}
        own_s, floor_s = seconds["shoal"], seconds["loop"] / CPUS
        row = [1000 * own_s, 1000 * floor_s, own_s / floor_s, *(seconds[e] / own_s for e in rivals)]
        print(f"{name:18}" + "".join(f"{each:11.2f}" for each in row))


if __name__ == "__main__":
    main()
