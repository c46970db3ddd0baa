"""Measures the operator: how soon a cluster is ready or repaired, and what many clusters cost.

    python benchmarks/operator_scale.py --image shoal:e2e

It needs kubectl and a test cluster in KUBECONFIG that runs no Shoal operator: it applies the CRDs
and starts an operator of its own, here, so as to read its CPU time and memory. Without --image it
skips the timings, which need pods that run and that this machine can reach.
"""

import argparse
import contextlib
import json
import socket
import statistics
import subprocess
import time
import urllib.request
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil

CRDS = Path(__file__).resolve().parent.parent / "manifests/crds.yaml"
WORKERS = 2
REST_S = 30


class Bench:
    def __init__(self, namespace: str, operator: psutil.Process, port: int) -> None:
        self.namespace, self.operator, self.port = namespace, operator, port

    def kubectl(self, *arguments: str, stdin: str | None = None) -> str:
        return kubectl(f"--namespace={self.namespace}", *arguments, stdin=stdin)

    def create(self, names: list[str], pod: dict[str, Any]) -> None:
        group = {"groupName": "work", "replicas": WORKERS, "template": {"spec": pod}}
        spec = {"headGroupSpec": {"template": {"spec": pod}}, "workerGroupSpecs": [group]}
        kind = {"apiVersion": "shoal.dev/v1", "kind": "ShoalCluster"}
        items = [kind | {"metadata": {"name": name}, "spec": spec} for name in names]
        listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        self.kubectl("create", "--filename=-", stdin=listing)

    def metric(self, *prefixes: str) -> float:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            text = opener.open(f"http://127.0.0.1:{self.port}/metrics", timeout=30).read().decode()
        except OSError:
            return -1
        wanted = tuple(f"shoal_operator_{prefix}" for prefix in prefixes)
        return sum(float(line.split()[-1]) for line in text.splitlines() if line.startswith(wanted))

    def cpu_s(self) -> float:
        return sum(self.operator.cpu_times()[:2])


def kubectl(*arguments: str, stdin: str | None = None) -> str:
    return subprocess.check_output(["kubectl", *arguments], input=stdin, text=True)


def wait_until(condition: Callable[[], object], pause_s: float = 0.05) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit("Gave up after five minutes of waiting.")
        time.sleep(pause_s)


@contextlib.contextmanager
def fresh_operator() -> Iterator[Bench]:
    namespace = f"shoal-bench-{uuid.uuid4().hex[:6]}"
    kubectl("create", "namespace", namespace)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = [f"--namespace={namespace}", "--host=127.0.0.1", f"--port={port}"]
    process = psutil.Popen(["shoal-operator", *options], stderr=subprocess.DEVNULL)
    try:
        bench = Bench(namespace, process, port)
        wait_until(lambda: bench.metric("queue_depth") == 0)
        wait_until(lambda: bench.kubectl("get", "serviceaccounts", "--output=name"))
        yield bench
    finally:
        process.terminate()
        process.wait()
        kubectl("delete", "namespace", namespace, "--timeout=300s")


def measure_timings(image: str, runs: int) -> None:
    resources = {"limits": {"cpu": 1, "memory": "1Gi"}, "requests": {"cpu": "100m"}}
    pod = {"containers": [{"name": "shoal", "image": image, "resources": resources}]}
    times: dict[str, list[float]] = {}

    @contextlib.contextmanager
    def timed(name: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        times.setdefault(name, []).append(time.monotonic() - start)

    with fresh_operator() as bench:
        for run in range(runs):
            with timed(f"apply to Ready, a head and {WORKERS} workers"):
                bench.create([f"c{run}"], pod)
                wait_until(lambda: bench.metric("cluster_ready{") == 1)
            for role in ("worker", "head"):
                selector = f"--selector=shoal.dev/cluster=c{run},shoal.dev/node-type={role}"
                victim = bench.kubectl("get", "pods", selector, "--output=name").split()[0]
                with timed(f"{role} pod deleted to Ready again"):
                    bench.kubectl("delete", victim, "--wait=false")
                    wait_until(lambda: bench.metric("cluster_ready{") == 0)
                    wait_until(lambda: bench.metric("cluster_ready{") == 1)
            bench.kubectl("delete", "shoalcluster", f"c{run}", "--cascade=foreground")
    for name, each in times.items():
        print(f"{name}: median {statistics.median(each):.1f} s, {min(each):.1f} to {max(each):.1f}")


def measure_scale(count: int) -> None:
    pod = {
        "containers": [{"name": "shoal", "image": "shoal"}],
        "nodeSelector": {"shoal.dev/benchmark": "no-such-node"},
    }
    with fresh_operator() as bench:
        start, cpu_s = time.monotonic(), bench.cpu_s()
        bench.create([f"c{index}" for index in range(count)], pod)
        pods = count * (1 + WORKERS)
        wait_until(lambda: bench.metric('pod_changes_total{reason="Created"') >= pods, 0.25)
        elapsed_s, cpu_s = time.monotonic() - start, bench.cpu_s() - cpu_s

        # At rest: every cluster has reported that its pods cannot be placed, and calls have ceased.
        wait_until(lambda: bench.metric("cluster_degraded{") == count, 0.25)
        calls = [-1.0, bench.metric("api_requests_total")]
        while calls[-1] != calls[-2]:
            time.sleep(10)
            calls.append(bench.metric("api_requests_total"))
        rest_cpu_s = bench.cpu_s()
        time.sleep(REST_S)
        share = (bench.cpu_s() - rest_cpu_s) / REST_S
        print(
            f"{count} clusters: {pods} pods created in {elapsed_s:.1f} s with {cpu_s:.1f} s of CPU",
            f"{bench.operator.memory_info().rss / 2**20:.0f} MiB resident",
            f"at rest {share:.1%} of a core",
            f"{bench.metric('api_requests_total') - calls[-1]:.0f} API calls in {REST_S} s",
            sep="; ",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--image", help="an image with Shoal that the nodes have")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--clusters", type=int, nargs="*", default=[10, 100])
    arguments = parser.parse_args()
    kubectl("apply", f"--filename={CRDS}")
    kubectl("wait", "--for=condition=Established", f"--filename={CRDS}")
    if arguments.image:
        measure_timings(arguments.image, arguments.runs)
    for count in arguments.clusters:
        measure_scale(count)


if __name__ == "__main__":
    main()
