import shlex
from types import SimpleNamespace

import pytest

import shoal
from commands import run, run_json
from shoal.cluster_utils import Cluster
from shoal.job_submission import JobSubmissionClient
from steering import eventually

PROGRAM = """
import os, sys, shoal
shoal.init(log_to_driver=False)

@shoal.remote
def harmless():
    raise KeyError("caught")

@shoal.remote(resources={"far": 1}, retry_exceptions=[OSError])
def parse(shard):
    print("parsing", shard)
    if shard == 7:
        print("about to fail", file=sys.stderr)
        raise ValueError("shard 7 has <b>no</b> header")

@shoal.remote
def merge(*parts):
    pass

@shoal.remote
class Ledger:
    def note(self):
        print("the token is", os.environ["TOKEN_COPY"])

ledger = Ledger.options(name="ledger").remote()
shoal.get(ledger.note.remote())
shoal.wait([unread := harmless.remote()])
print("the token is", os.environ["SHOAL_TOKEN"])
print("cannot fetch", os.environ["INDEX"])
shoal.get(merge.remote(*[parse.remote(shard) for shard in range(8)]))
"""


@pytest.fixture(scope="package")
def saved(tmp_path_factory):
    """A job that failed on a node that has left since, and a cluster that is gone."""
    shoal.shutdown()
    nodes, folder = Cluster(), tmp_path_factory.mktemp("histories")
    try:
        started = nodes.add_node(num_cpus=1, client_port=0, node_name="first").started
        far = nodes.add_node(num_cpus=1, resources={"far": 1}, node_name="far")
        jobs, at = (
            JobSubmissionClient(f"shoal://{started.client_address}"),
            ("--address", nodes.address),
        )
        jobs.submit_job(entrypoint="echo of another job", submission_id="other")
        variables = {"PASSWORD": "hunter2", "TOKEN_COPY": started.token}
        variables["INDEX"] = "https://me:hunter2@host/x.zip?signed=hunter2"
        jobs.submit_job(
            entrypoint=f"python -c {shlex.quote(PROGRAM)}",
            submission_id="etl",
            runtime_env={"env_vars": variables},
            entrypoint_resources={"node:__internal_head__": 0.01},
        )
        run("logs", "job", "etl", "--follow", *at)
        nodes.remove_node(far)
        eventually(lambda: run_json("get", "node", "far", *at)["state"] == "DEAD")
        live = {kind: run_json("list", kind, "--detail", *at) for kind in ("tasks", "actors")}
        live["summary"] = run_json("summary", "tasks", *at)
        path = run("history", str(folder), "--save", "etl", *at).strip()
        for job in ("etl", "other"):
            run("history", "memory://bucket/histories", "--save", job, *at)
    finally:
        nodes.shutdown()
    return SimpleNamespace(path=path, folder=folder, token=started.token, live=live)
