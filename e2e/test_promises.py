"""A pod that is deleted with its grace period costs no result, no state, no job and no client."""

import pytest
from checked import CheckedProgram
from kube import names, uids
from manifests import cluster, group

ROUNDS = 3


def replace(ns, program, pod, *options):
    """The program goes on until the pod has gone and the cluster is whole again."""
    size, name, uid = len(ns.pods()), pod["metadata"]["name"], pod["metadata"]["uid"]

    def is_whole():
        pods = ns.pods()
        return uid not in uids(pods) and len(pods) == size and all(map(is_ready, pods))

    program.step()
    ns.kubectl("delete", "pod", name, "--wait=false", *options)
    program.step_until(is_whole)


def is_ready(pod):
    conditions = pod["status"].get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


@pytest.mark.timeout(480)
def test_every_worker_pod_is_deleted_three_times_and_nothing_is_lost_or_run_again(ns):
    ns.start(cluster(group(replicas=3)))
    deleted = set()
    with ns.connected("demo"):
        program = CheckedProgram()
        for _ in range(ROUNDS):
            for pod in ns.pods("work"):
                replace(ns, program, pod)
                deleted |= names([pod])
        program.check()
    assert len(deleted) == 3 * ROUNDS
    assert ns.events("DrainIncomplete") == ns.events("ActorNotSaved") == []
