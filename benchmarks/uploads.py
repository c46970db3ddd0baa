"""The most memory that the head and the gateway use for uploads, and the head when it restarts.

    python benchmarks/uploads.py [--mib 2080]

A quarter comes by each way in: a gRPC submitter, a REST submitter, a client and a driver. Each
sends one large archive and six small ones. After the restart, a node fetches a large one.
"""

import argparse
import os
import re
import tempfile
import time
import zipfile
from pathlib import Path

import psutil

import shoal
from shoal.cluster_utils import Cluster
from shoal.job_submission import JobSubmissionClient
from shoal.model.settings import MIB

SHARES = (20, 1, 1, 1, 1, 1, 1)


def peak_mib(node, name):
    everyone = psutil.process_iter(["name", "ppid"])
    pid = next(each.pid for each in everyone if each.info == {"name": name, "ppid": node.pid})
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def archives(folder, total_mib):
    """Runtime environments, each with content of its own."""
    for share in SHARES:
        with zipfile.ZipFile(path := folder / "upload.zip", "w") as file:
            block = os.urandom(MIB)
            with file.open("data", "w") as data:
                for _ in range(total_mib * share // sum(SHARES)):
                    data.write(block)
        yield {"working_dir": str(path)}


def report(node, what):
    head, gateway = (peak_mib(node, f"shoal-{name}") for name in ("head", "gateway"))
    print(f"{what:<46} head {head:4.0f} MiB   gateway {gateway:4.0f} MiB", flush=True)


def measure(cluster, folder, total_mib):
    options = {"journal_dir": folder / "journal", "temp_dir": str(folder)}
    node = cluster.add_node(client_port=0, dashboard_port=0, **options)
    client, web = f"shoal://{node.started.client_address}", f"http://{node.started.dashboard_url}"
    submitters = {"gRPC": JobSubmissionClient(client), "REST": JobSubmissionClient(web)}
    report(node, "At the start")
    for way, jobs in submitters.items():
        for number, env in enumerate(archives(folder, total_mib // 4)):
            jobs.submit_job(
                submission_id=f"{way}-{number}",
                entrypoint="wc -c <data",
                runtime_env=env,
                entrypoint_resources={f"{way}-{number}": 1},
            )
        report(node, f"After {total_mib // 4} MiB from a {way} submitter")
    for way, address in (("client", client), ("driver", cluster.address)):
        for env in archives(folder, total_mib // 4):
            shoal.init(address, runtime_env=env)
            shoal.shutdown()
        report(node, f"After {total_mib // 4} MiB from a {way}")
    kept_bytes = sum(path.stat().st_size for path in options["journal_dir"].rglob("*"))
    print(f"The journal's folder holds {kept_bytes / MIB:.0f} MiB")

    cluster.shutdown()
    node = cluster.add_node(client_port=0, resources={"gRPC-0": 1}, **options)
    jobs = JobSubmissionClient(f"shoal://{node.started.client_address}")
    report(node, "Restarted")
    while not jobs.get_job_status("gRPC-0").is_terminal():
        time.sleep(0.2)
    report(node, f"After a node has fetched {int(jobs.get_job_logs('gRPC-0')) // MIB} MiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=2080, help="how much is uploaded in all")
    total_mib, cluster = parser.parse_args().mib, Cluster()
    with tempfile.TemporaryDirectory() as folder:
        try:
            measure(cluster, Path(folder), total_mib)
        finally:
            cluster.shutdown()


if __name__ == "__main__":
    main()
