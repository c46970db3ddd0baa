"""Calls and large transfers between two machines: Shoal encrypted, beside Ray in plain text.

    python benchmarks/between_machines.py [--ray PYTHON] [--runs N] [WORKLOAD ...]

The machines are network namespaces on a switch that leads nowhere else, so it needs root. The
driver is on the head's machine, and all work runs on the other. Each engine has its default
settings, and a capture shows whether its traffic can be read before anything is measured.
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
from far_workloads import MARKER, PORT, WORKLOADS

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests/support"))

from namespaces import Network, can_make_namespaces  # noqa: E402

COMMANDS = {"shoal": "shoal.cli", "ray": "ray.scripts.scripts"}
SIGNS_OF_A_START = ("has joined", "runtime started")
STORE_BYTES = 2**30


class Cluster:
    def __init__(self, network, engine, python):
        self._network, self._engine, self._python = network, engine, python
        self._folder = network.enter_context(tempfile.TemporaryDirectory())
        self._env = {"PYTHONPATH": str(HERE), "TMPDIR": self._folder, "PYTHONUNBUFFERED": "1"}
        self._env |= {"SHOAL_TOKEN": os.urandom(32).hex(), "RAY_USAGE_STATS_ENABLED": "0"}
        self._near, far = network.add_machine(), network.add_machine()
        for machine in (self._near, far):
            machine.configure("route delete default")
        self._start(self._near, "--head", f"--port={PORT}", "--include-dashboard=false")
        join = f"--address={self._near.ip}:{PORT}"
        self._start(far, join, '--resources={"far": 1000}', cpus=2)

    def _start(self, machine, *flags, cpus=0):
        command = [self._python, "-m", COMMANDS[self._engine], "start", "--block", *flags]
        command += [f"--num-cpus={cpus}", f"--node-ip-address={machine.ip}"]
        command += [f"--object-store-memory={STORE_BYTES}"]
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


def measure(engine, python, names, look):
    with Network() as network:
        cluster = Cluster(network, engine, python)
        if look:
            readable = cluster.is_readable()
            print(f"{engine}: values {'can' if readable else 'cannot'} be read on the wire")
            if readable != (engine == "ray"):
                sys.exit("That is not the comparison that this is meant to make.")
        return cluster.drive(*names)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--ray", metavar="PYTHON")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}")
    if not can_make_namespaces():
        parser.error("it needs root, `ip`, `unshare` and `nsenter`, to make network namespaces")
    names = options.names or list(WORKLOADS)
    pythons = {"shoal": sys.executable} | ({"ray": options.ray} if options.ray else {})
    runs = [
        {engine: measure(engine, python, names, not run) for engine, python in pythons.items()}
        for run in range(options.runs)
    ]
    print(f"{'a second':22}" + "".join(f"{each:>12}" for each in [*pythons, "ratio"]))
    for name in names:
        rates = [statistics.median(run[engine][name] for run in runs) for engine in pythons]
        ratio = f"{rates[0] / rates[1]:.2f}" if options.ray else "-"
        print(f"{name:22}" + "".join(f"{rate:12,.1f}" for rate in rates) + f"{ratio:>12}")


if __name__ == "__main__":
    main()
