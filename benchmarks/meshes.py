"""Calls to one actor and to sixteen: Shoal against Monarch and Ray, in turns, as ratios.

    python benchmarks/meshes.py [--monarch PYTHON] [--ray PYTHON] [--runs N] [WORKLOAD ...]

Each rival is named by a Python that has it (`torchmonarch`, `ray`) and numpy installed. Every actor
has a process of its own. The workloads are in `mesh_workloads.py`.
"""

import statistics
import sys

from engines import choices, in_turns
from mesh_workloads import WORKLOADS


def main():
    names, rivals, count = choices(__doc__, "workload", WORKLOADS, rivals=("monarch", "ray"))
    runs = in_turns("mesh_workloads.py", {"shoal": sys.executable, **rivals}, names, count)
    print(f"{'':22}{'shoal, a second':>16}" + "".join(f"{f'x {each}':>12}" for each in rivals))
    for name in names:
        own, *others = (statistics.median(run[each][name] for run in runs) for each in runs[0])
        print(f"{name:22}{own:16,.1f}" + "".join(f"{own / other:12.2f}" for other in others))


if __name__ == "__main__":
    main()
