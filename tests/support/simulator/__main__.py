"""Run seeds from the command line."""

import argparse
import sys
import traceback

from simulator.run import SeedFailed, run_seed


def main():
    parser = argparse.ArgumentParser("python -m simulator", description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("--count", type=int, default=1, help="run this many, from that seed on")
    parser.add_argument("--trace", action="store_true", help="print every message and fault")
    options = parser.parse_args()
    failed = []
    for seed in range(options.seed, options.seed + options.count):
        try:
            outcome = run_seed(seed, print if options.trace else None)
        except SeedFailed as failure:
            failed.append(seed)
            if not isinstance(failure.__cause__, AssertionError) or options.trace:
                traceback.print_exception(failure.__cause__, limit=-6, file=sys.stdout)
            print(failure, flush=True)
        else:
            if options.count == 1:
                print(f"{outcome.events} events, digest {outcome.digest:08x}")
    print(f"{len(failed)} of {options.count} seeds failed: {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
