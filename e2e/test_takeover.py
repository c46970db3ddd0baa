"""An upgrade from the last release, whose source and image .ci/e2e takes from Git's history."""

import contextlib
import os
import subprocess
import sys

import pytest
from kube import IMAGE, PATIENCE, eventually, names, uids
from manifests import cluster, container_of, group

import shoal
from shoal.job_submission import JobSubmissionClient

RELEASED = os.environ.get("SHOAL_E2E_RELEASED_SOURCE")
RELEASED_IMAGE = os.environ.get("SHOAL_E2E_RELEASED_IMAGE")

FILL = """
import shoal, sys, time
from shoal.job_submission import JobSubmissionClient

address, folder = sys.argv[1:]
jobs = JobSubmissionClient(address)
jobs.submit_job(entrypoint="cat note", submission_id="old", runtime_env={"working_dir": folder})
while jobs.get_job_status("old") != "SUCCEEDED":
    time.sleep(0.1)

@shoal.remote(num_cpus=0.1, max_restarts=-1, max_task_retries=-1, lifetime="detached")
class Keeper:
    def read(self):
        return open("note").read()

shoal.init(address, namespace="e2e", runtime_env={"working_dir": folder})
keeper = Keeper.options(name="keeper").remote()
shoal.get(keeper.read.remote())
"""
READ = """
import shoal, sys
shoal.init(sys.argv[1], namespace="e2e")
print(shoal.get(shoal.get_actor("keeper").read.remote()), sum(n["Alive"] for n in shoal.nodes()))
"""


def as_released_client(ns, program, *arguments):
    with ns.address("demo") as address:
        command = [sys.executable, "-c", program, address, *arguments]
        env = os.environ | {"PYTHONPATH": f"{RELEASED}/runtime"}
        return subprocess.check_output(command, env=env, text=True, timeout=120 * PATIENCE)


def running(image):
    manifest = cluster(group(replicas=2))
    manifest["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "team"}  # it meant nothing then
    for each in [manifest["spec"]["headGroupSpec"], *manifest["spec"]["workerGroupSpecs"]]:
        container_of(each)["image"] = image
    return manifest


@contextlib.contextmanager
def pod_changes(ns):
    """Yields a list that gets each change's pod, image and phase, or `DELETED`."""
    fields = (
        "{.object.metadata.name} {.object.spec.containers[0].image} {.object.status.phase} {.type}"
    )
    command = [
        "kubectl",
        f"--namespace={ns.name}",
        "get",
        "pods",
        "--watch",
        "--output-watch-events",
    ]
    command.append(f'--output=jsonpath={fields}{{"\\n"}}')
    changes = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        first = watch.stdout.readline()
        try:
            yield changes
        finally:
            watch.terminate()
        for name, image, phase, event in map(str.split, [first, *watch.stdout]):
            changes.append((name, image, event if event == "DELETED" else phase))


def replace_pod(ns, name):
    before = uids(ns.pods())
    ns.kubectl("delete", "pod", name)
    [new] = eventually(lambda: [pod for pod in ns.pods() if pod["metadata"]["uid"] not in before])
    ns.kubectl("wait", f"pod/{new['metadata']['name']}", "--for=condition=Ready", "--timeout=120s")
    ns.wait("demo")


@pytest.mark.skipif(not RELEASED, reason="Git's history does not hold the last release")
@pytest.mark.timeout(400 * PATIENCE)
def test_a_released_cluster_is_taken_over_and_upgraded_with_its_journal(ns, operator, tmp_path):
    (tmp_path / "note").write_text("uploaded")
    try:
        operator.install(chart=f"{RELEASED}/charts/shoal-operator", image=RELEASED_IMAGE)
        ns.start(running(RELEASED_IMAGE))
        as_released_client(ns, FILL, tmp_path)
        pods, claims = uids(ns.pods()), uids(ns.list("persistentvolumeclaims"))
        spec = ns.get("shoalcluster", "demo")["spec"]
    finally:
        with pod_changes(operator) as changes:
            operator.install()

    # The released operator holds no Lease, so only the order of the pods keeps it apart.
    running_now = {}
    for name, image, phase in changes:
        running_now[name] = image if phase in ("Pending", "Running") else None
        assert not {IMAGE, RELEASED_IMAGE} <= set(running_now.values()), changes
    assert {image for _, image, _ in changes} == {IMAGE, RELEASED_IMAGE}

    eventually(lambda: ns.status("demo").get("encryption") == "Inherited")
    assert ns.condition("demo", "UpToDate")["status"] == "True" and uids(ns.pods()) == pods
    assert ns.get("shoalcluster", "demo")["spec"] == spec
    assert ns.condition("demo", "Admitted")["reason"] == "OutsideQueue"
    replace_pod(ns, min(names(ns.pods("work"))))
    replace_pod(ns, "demo-head")
    eventually(lambda: as_released_client(ns, READ).endswith("uploaded 3\n"))

    ns.apply(running(IMAGE))
    ns.wait("demo", "UpToDate")
    ns.wait("demo")
    assert {pod["spec"]["containers"][0]["image"] for pod in ns.pods()} == {IMAGE}
    assert ns.status("demo")["encryption"] == "Managed" and "warnings" not in ns.status("demo")
    assert uids(ns.list("persistentvolumeclaims")) == claims
    with ns.connected("demo"):
        assert shoal.get(shoal.get_actor("keeper").read.remote(), timeout=120) == "uploaded"
    with ns.address("demo") as address:
        assert JobSubmissionClient(address).get_job_status("old") == "SUCCEEDED"
