"""Evidence from a restricted pod: a stack while the job runs, and a history after its cluster."""

import shlex

from kube import IMAGE, eventually
from manifests import cluster_spec, container_of, job

PROGRAM = """
import re, subprocess, time, shoal
shoal.init()

@shoal.remote(num_cpus=0)
def hold_the_gil():
    re.match("(a+)+$", "a" * 99 + "!")

@shoal.remote(num_cpus=0)
def parse():
    print("reading shard 7")
    raise ValueError("shard 7 has no header")

held, command = hold_the_gil.remote(), "shoal stack " + shoal.get_runtime_context().get_job_id()
for _ in range(5):
    said = subprocess.getoutput(command)
    if "in hold_the_gil" in said:
        break
    time.sleep(0.5)
print(said)
shoal.cancel(held, force=True)
shoal.get(parse.remote())
"""
VOLUME = {"name": "histories", "persistentVolumeClaim": {"claimName": "histories"}}
MOUNT = {"name": "histories", "mountPath": "/histories"}


def reader(*command):
    container = {"name": "reader", "image": IMAGE, "command": command, "volumeMounts": [MOUNT]}
    container["securityContext"] = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    spec = {"containers": [container], "volumes": [VOLUME], "restartPolicy": "Never"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "reader"}, "spec": spec}


def test_a_job_s_failure_is_traced_after_its_cluster_has_been_deleted(ns):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    kind = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
    ns.apply({**kind, "metadata": {"name": "histories"}, "spec": claim})
    spec = cluster_spec()
    container_of(spec["headGroupSpec"])["volumeMounts"] = [MOUNT]
    pod = spec["headGroupSpec"]["template"]["spec"]
    pod |= {"volumes": [VOLUME], "securityContext": {"fsGroup": 1000}}
    fields = {"history": {"path": "/histories"}, "shutdownAfterJobFinishes": True}
    ns.apply(job("etl", f"python -c {shlex.quote(PROGRAM)}", rayClusterSpec=spec, **fields))
    ns.wait("etl", "Finished", "shoaljob")
    eventually(lambda: not ns.list("shoalclusters"))

    status = ns.status("etl", "shoaljob")
    assert status["history"]["state"] == "Saved", status
    assert "in hold_the_gil" in status["output"], status["output"]
    ns.apply(reader("shoal", "history", status["history"]["path"], "--summary"))
    eventually(lambda: ns.status("reader", "pod")["phase"] in ("Succeeded", "Failed"))
    told = ns.kubectl("logs", "reader")
    cause = told.partition("Cause: task parse")[2]
    assert "ValueError: shard 7 has no header" in cause and "reading shard 7" in cause, told
