"""Calls, broadcasts and shuffles between machines: Shoal encrypted, beside Ray in plain text.

    python benchmarks/between_machines.py [--ray PYTHON] [--runs N] [--delay-ms MS] [WORKLOAD ...]

The machines are network namespaces on a switch that leads nowhere else, so it needs root. The
driver is on the head's machine, and all work runs on one other, or on eight. Each engine has its
default settings, and a capture shows whether its traffic can be read before anything is measured.
Every workload runs with the delay added each way, unless that is 0, and then without it.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
from delay_line import delayed
from far_workloads import BROADCASTS_MIB, CROWD, MARKER, ON_A_CROWD, ON_ONE, PORT, WORKLOADS

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests/support"))

from namespaces import Network, can_make_namespaces  # noqa: E402

COMMANDS = {"shoal": "shoal.cli", "ray": "ray.scripts.scripts"}
SIGNS_OF_A_START = ("has joined", "runtime started")
# How many machines work, the CPUs and the store of each, and their workloads.
SHAPES = ((1, 2, 2**30, ON_ONE), (CROWD, 1, 2**29, ON_A_CROWD))


class Cluster:
    def __init__(self, network, engine, python, count, cpus, store_bytes):
        self._network, self._engine, self._python = network, engine, python
        self._store_bytes = store_bytes
        self._folder = network.enter_context(tempfile.TemporaryDirectory())
        path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
        self._env = {"PYTHONPATH": path, "TMPDIR": self._folder, "PYTHONUNBUFFERED": "1"}
        self._env |= {"SHOAL_TOKEN": os.urandom(32).hex(), "RAY_USAGE_STATS_ENABLED": "0"}
        self.machines = [network.add_machine() for _ in range(1 + count)]
        self._near, *far = self.machines
        for machine in self.machines:
            machine.configure("route delete default")
        self._start(self._near, "--head", f"--port={PORT}", "--include-dashboard=false")
        join = f"--address={self._near.ip}:{PORT}"
        for number, machine in enumerate(far):
            self._start(machine, join, f'--resources={{"far{number}": 1000}}', cpus=cpus)

    def _start(self, machine, *flags, cpus=0):
        command = [self._python, "-m", COMMANDS[self._engine], "start", "--block", *flags]
        command += [f"--num-cpus={cpus}", f"--node-ip-address={machine.ip}"]
        command += [f"--object-store-memory={self._store_bytes}"]
        log = Path(self._folder, f"{machine.ip}.log")
        with log.open("w") as file:
            node = machine.start(*command, env=self._env, stdout=file, stderr=file)
        self._network.callback(_end_descendants, psutil.Process(node.pid))
        while not any(sign in log.read_text() for sign in SIGNS_OF_A_START):
            with suppress(subprocess.TimeoutExpired):
                node.wait(0.1)
                sys.exit(f"{self._engine} did not start:\n{log.read_text()[-3000:]}")

    def drive(self, *names):
        command = self._python, HERE / "far_workloads.py", self._engine, self._near.ip, *names
        pipe = subprocess.PIPE
        driver = self._near.start(*command, env=self._env, stdout=pipe, stderr=pipe)
        output, errors = driver.communicate()
        if driver.returncode:
            sys.exit(f"{self._engine} failed:\n{errors[-3000:]}")
        return json.loads([line for line in output.splitlines() if line.startswith("{")][-1])

    def is_readable(self):
        """With no workload, the driver sends a marker to and fro, small and large."""
        with self._network.capture() as capture:
            sent_bytes = self.drive()["marked_bytes"]
        if capture.dropped or len(capture.data) < sent_bytes:
            sys.exit(f"The capture did not see all of {self._engine}'s values.")
        return capture.holds(MARKER)


def _end_descendants(node):
    """Ray leaves some behind when it is interrupted."""
    with suppress(psutil.NoSuchProcess):
        for process in node.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def check_encryption(cluster, engine):
    readable = cluster.is_readable()
    print(f"{engine}: values {'can' if readable else 'cannot'} be read on the wire")
    if readable != (engine == "ray"):
        sys.exit("That is not the comparison that this is meant to make.")


def measure(engine, python, names, delay_ms, look):
    """The figures of each workload, by delay."""
    figures = {0: {}, delay_ms: {}}
    for *shape, workloads in SHAPES:
        if not (wanted := [name for name in names if name in workloads]):
            continue
        with Network() as network:
            cluster = Cluster(network, engine, python, *shape)
            if delay_ms:  # first, since TCP learns of a shorter round trip at once
                with delayed(network, cluster.machines, delay_ms / 1000):
                    figures[delay_ms] |= cluster.drive(*wanted)
            if look:
                check_encryption(cluster, engine)
                look = False
            figures[0] |= cluster.drive(*wanted)
    return figures


def print_table(title, runs, names):
    """Each run has the figures of each engine."""
    engines = list(runs[0])
    print(f"\n{title:26}" + "".join(f"{each:>12}" for each in [*engines, "ratio"]))
    for name in names:
        rates = [statistics.median(run[each][name]["rate"] for run in runs) for each in engines]
        ratio = f"{rates[0] / rates[1]:.2f}" if len(rates) > 1 else "-"
        print(f"{name:26}" + "".join(f"{rate:12,.1f}" for rate in rates) + f"{ratio:>12}")
        if name in BROADCASTS_MIB:
            copies = [max(run[each][name]["copies"] for run in runs) for each in engines]
            print(f"{'  copies from the source':26}" + "".join(f"{n:12.1f}" for n in copies))


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--ray", metavar="PYTHON")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--delay-ms", type=float, default=1, metavar="MS")
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}")
    if options.delay_ms < 0:
        parser.error("a delay cannot be negative")
    if not can_make_namespaces():
        parser.error("it needs root, `ip`, `unshare` and `nsenter`, to make network namespaces")
    names = options.names or list(WORKLOADS)
    pythons = {"shoal": sys.executable} | ({"ray": options.ray} if options.ray else {})
    runs = [
        {each: measure(each, pythons[each], names, options.delay_ms, not run) for each in pythons}
        for run in range(options.runs)
    ]
    for delay_ms in sorted({0, options.delay_ms}):
        figures = [{engine: run[engine][delay_ms] for engine in pythons} for run in runs]
        print_table(f"a second, {delay_ms:g} ms added", figures, names)


if __name__ == "__main__":
    main()
