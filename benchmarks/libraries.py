"""The same program for each of Ray's libraries, on Shoal and on Ray in turns, as ratios.

    python benchmarks/libraries.py [--runs N] [LIBRARY ...]

It needs `pip install ".[libraries]" scikit-learn torch`, which brings Ray too, so both engines use
the very same packages. The programs are in `library_programs/`, and each checks its own result. The
time is that of the whole process: imports, starting the cluster, the work, and ending it.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAMS = {
    "data": "score_orders.py",
    "tune": "search_grid.py",
    "train": "train_classifier.py",
    "serve": "serve_classifier.py",
    "rllib": "balance_pole.py",
}
ENGINES = {"shoal": [sys.executable, "-m", "shoal.cli", "run"], "ray": [sys.executable]}
TIMEOUT_S = 900


def measure(engine, library):
    program = Path(__file__).with_name("library_programs") / PROGRAMS[library]
    env = {**os.environ, "RAY_USAGE_STATS_ENABLED": "0"}
    # To a file: a pipe would be waited for until the last straggler that holds it had ended.
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        command = [*ENGINES[engine], program, folder]
        started = time.perf_counter()
        done = subprocess.run(command, env=env, stdout=output, stderr=output, timeout=TIMEOUT_S)
        seconds = time.perf_counter() - started
        if done.returncode:
            output.seek(0)
            last_words = output.read()[-3000:].decode(errors="replace")
            sys.exit(f"{library} failed on {engine}:\n{last_words}")
    return seconds


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*", metavar="LIBRARY", help=", ".join(PROGRAMS))
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.names) - set(PROGRAMS):
        parser.error(f"there is no library {unknown.pop()}")
    if options.runs < 1:
        parser.error("--runs must be at least 1")

    print(f"{'':8}{'shoal, s':>10}{'ray, s':>10}{'x ray':>10}")
    ratios = []
    for name in options.names or PROGRAMS:
        runs = [[measure(engine, name) for engine in ENGINES] for _ in range(options.runs)]
        shoal_s, ray_s = map(statistics.median, zip(*runs, strict=True))
        ratios.append(ray_s / shoal_s)
        print(f"{name:8}{shoal_s:10.1f}{ray_s:10.1f}{ratios[-1]:10.2f}", flush=True)
    print(f"Geometric mean: {statistics.geometric_mean(ratios):.2f} x ray")


if __name__ == "__main__":
    main()
