"""What only a real kubelet shows. `e2e/real-kubelet` boots one and runs this file.

Pods start slowly there, so the checks share one cluster. Its roots are read-only.
"""

import base64
import contextlib
import errno
import mmap
import os
import re
import secrets
import shlex
import signal
import subprocess
import sys
import time
import urllib.request
import uuid
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from kube import PATIENCE, TIMEOUT, Namespace, Refused, eventually, names, run, uids
from ledger import start_ledger
from manifests import cluster, group, job, template

import shoal
from archives import build_wheel
from shoal.exceptions import OutOfDiskError, OutOfMemoryError
from shoal.job_submission import JobSubmissionClient

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # the pods do not have this module

MIB = 2**20
MEMORY_LIMIT_BYTES = 768 * MIB
GRACE_PERIOD_S = 60
WAIT_S = 60 * PATIENCE
ON_DEMO = {"clusterSelector": {"shoal.dev/cluster": "demo"}}
ON_HEAD = {"num_cpus": 0, "resources": {"head": 0.01}}


def read_only(limits=None, **container):
    limits = {"memory": str(MEMORY_LIMIT_BYTES)} | (limits or {})
    pod = template(limits, terminationGracePeriodSeconds=GRACE_PERIOD_S)
    pod["spec"]["containers"][0] |= {
        "securityContext": {"readOnlyRootFilesystem": True}
    } | container
    return pod


def demo(*more_groups):
    manifest = cluster(group(template=read_only()), *more_groups, authOptions={"secretName": "key"})
    manifest["spec"]["headGroupSpec"]["template"] = read_only()
    return manifest


def set_tokens(ns, **keys):
    data = {key: base64.b64encode(token.encode()).decode() for key, token in keys.items()}
    ns.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}, "data": data})


@pytest.fixture(scope="module")
def ns(operator):
    namespace = Namespace("checks")
    namespace.create()
    set_tokens(namespace, token=secrets.token_hex())
    namespace.start(demo())
    yield namespace
    assert "Traceback" not in operator.log()


@pytest.fixture
def client(ns):
    """Connects through `kubectl port-forward`."""
    ns.wait("demo")
    with ns.connected("demo"):
        yield


@pytest.fixture
def unharmed(ns):
    """No container may be killed, and no pod evicted, during the check."""

    def lives():
        # Asked of the container runtime, as a pod's status lags.
        return {pod: inside(ns, pod, "cut -d' ' -f22 /proc/1/stat") for pod in names(nodes(ns))}

    ns.wait("demo")
    before = lives()
    yield
    assert lives() == before


@contextlib.contextmanager
def extra_group(ns, pod_template):
    """Adds the group `extra`, which alone has the resource `extra`. Yields its pod's name."""
    ns.apply(demo(group("extra", template=pod_template, resources={"CPU": 0, "extra": 9})))
    try:
        [pod] = eventually(lambda: names(ns.pods("extra")))
        yield pod
    finally:
        ns.apply(demo())
        eventually(lambda: not ns.pods("extra"))


@contextlib.contextmanager
def ending_of(ns, pod):
    """Yields a function that waits for the container's end, which a finalizer keeps readable."""

    def hold(finalizers):
        patch = f'{{"metadata": {{"finalizers": {finalizers}}}}}'
        ns.kubectl("patch", "pod", pod, "--type=merge", f"--patch={patch}")

    hold('["shoal.dev/e2e"]')
    try:
        yield lambda: eventually(lambda: container_status(ns, pod)["state"].get("terminated"))
    finally:
        hold("null")


@contextlib.contextmanager
def forwarded(ns, target, port):
    command = ["kubectl", "-n", ns.name, "port-forward", target, f":{port}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as forward:
        try:
            yield "http://" + re.search(r"127\.0\.0\.1:\d+", forward.stdout.readline())[0]
        finally:
            forward.terminate()


def fetch(url, **headers):
    with urllib.request.urlopen(urllib.request.Request(url, None, headers), timeout=WAIT_S) as page:
        return page.read().decode()


def nodes(ns):
    return ns.list("pods", "shoal.dev/node-type")


def worker_pod(ns):
    [pod] = names(ns.pods("work"))
    return pod


def container_status(ns, pod):
    return ns.get("pod", pod)["status"].get("containerStatuses", [{"state": {}}])[0]


def inside(ns, pod, command):
    return ns.kubectl("exec", pod, "--", "sh", "-c", command).strip()


def call(function, *arguments, **options):
    return shoal.get(shoal.remote(function).options(**options).remote(*arguments), timeout=WAIT_S)


def pod_name():
    return os.environ["POD_NAME"]


def held_until_released(ledger):
    shoal.get(ledger.record.remote("held", pod_name()))
    while not shoal.get(ledger.released.remote()):
        time.sleep(1)
    return pod_name()


def runs(ledger):
    return [pod for _, pod in shoal.get(ledger.runs.remote(), timeout=WAIT_S)]


# The user and the file system


@pytest.mark.parametrize("where", [{}, ON_HEAD], ids=["worker", "head"])
def test_tasks_run_unprivileged_on_a_read_only_root(client, where):
    def look():
        lines = Path("/proc/self/status").read_text().splitlines()
        status = {key: value.strip() for key, _, value in (each.partition(":") for each in lines)}
        try:
            Path("/var/tmp/file").touch()
        except OSError as error:
            return os.getuid(), status["CapBnd"], status["Seccomp"], error.errno

    assert call(look, **where) == (1000, "0" * 16, "2", errno.EROFS)


@pytest.mark.parametrize("tool", ["uv", "pip"])
def test_packages_are_installed_without_a_writable_home(client, ns, tmp_path, tool):
    wheel = build_wheel(tmp_path, f"by_{tool}", "1.2")
    ns.kubectl("cp", wheel, f"{worker_pod(ns)}:/tmp")
    installer = {"packages": [f"/tmp/{wheel.name}"]}
    assert call(lambda: __import__(f"by_{tool}").VERSION, runtime_env={tool: installer}) == "1.2"


def test_shared_memory_holds_more_than_the_runtime_s_64_mib(client):
    def fill():
        from multiprocessing.shared_memory import SharedMemory

        block = SharedMemory(create=True, size=96 * MIB)
        np.frombuffer(block.buf, np.uint8).fill(1)
        block.unlink()
        return block.size

    assert call(fill, max_retries=0) == 96 * MIB


def test_the_node_reaps_orphans_as_the_first_process(client):
    orphan = call(lambda: int(subprocess.check_output("sleep 1 >&- & echo $!", shell=True)))
    eventually(lambda: not call(lambda: os.path.exists(f"/proc/{orphan}")))


# kubectl logs and port-forward


def test_a_job_s_output_reaches_kubectl_logs(ns):
    marker = uuid.uuid4().hex
    program = (
        f"import ray; ray.init(); print(ray.get(ray.remote(lambda: {marker!r}[::-1]).remote()))"
    )
    ns.apply(job("prints", shlex.join(["python", "-c", program]), **ON_DEMO))
    ns.wait("prints", "Complete", "shoaljob")
    eventually(lambda: any(marker[::-1] in ns.kubectl("logs", pod) for pod in names(nodes(ns))))


def test_the_dashboard_is_forwarded(ns):
    with forwarded(ns, "service/demo-head-svc", 8265) as url:
        assert "<html" in fetch(url, Authorization=f"Bearer {ns.token('demo')}")


def test_the_metrics_of_every_pod_are_forwarded(ns):
    for pod in names(nodes(ns)):
        with forwarded(ns, f"pod/{pod}", 8080) as url:
            assert "\nshoal_" in fetch(f"{url}/metrics")


def test_shoal_connect_runs_a_program_against_the_cluster(ns):
    program = "import os, shoal; print(shoal.get(shoal.remote(lambda: os.getuid()).remote()))"
    output = run("shoal", "connect", "demo", "-n", ns.name, "--", sys.executable, "-c", program)
    assert output.strip() == "1000"


# Limits


def test_a_plain_pod_reads_its_limits_from_its_cgroup(ns):
    program = "import shoal; shoal.init(); r = shoal.cluster_resources(); "
    program += "print(r['CPU'], r['memory'], r['object_store_memory'])"
    context = {
        "runAsNonRoot": True,
        "runAsUser": 54321,  # as on OpenShift, a user that the image does not know
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    pod = template({"cpu": "750m", "memory": "600Mi"}, restartPolicy="Never")
    pod["spec"]["containers"][0] |= {
        "command": ["python", "-c", program],
        "securityContext": context,
    }
    ns.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "plain"}} | pod)
    ending = eventually(lambda: container_status(ns, "plain")["state"].get("terminated"))
    output = ns.kubectl("logs", "plain")
    ns.kubectl("delete", "pod", "plain", "--wait=false")
    assert ending["exitCode"] == 0, output
    cpus, memory, store = map(float, output.splitlines()[-1].split())
    assert cpus == 0.75
    assert store == pytest.approx(0.3 * 600 * MIB, rel=0.01)
    assert memory + store <= 600 * MIB


def test_the_kernel_would_kill_the_whole_container_at_its_limit(ns):
    files = "cd /sys/fs/cgroup && cat memory.max memory.oom.group"
    assert inside(ns, worker_pod(ns), files).split() == [str(MEMORY_LIMIT_BYTES), "1"]


def block(value):
    return np.full(32 * MIB, value, np.uint8)


def test_a_store_that_is_given_more_than_the_memory_limit_spills(unharmed, client):
    count = MEMORY_LIMIT_BYTES // (32 * MIB) + 2
    blocks = [shoal.remote(block).options(max_retries=0).remote(n) for n in range(count)]
    for n, each in enumerate(blocks):
        assert call(lambda array: (array[0], array[-1]), each) == (n, n)


def allocate():
    return np.ones(2 * MEMORY_LIMIT_BYTES, np.uint8).size


GREEDY_PROGRAM = f"b'x' * {2 * MEMORY_LIMIT_BYTES}"


def allocate_in_a_child():
    subprocess.run([sys.executable, "-c", GREEDY_PROGRAM], check=True)


def allocate_shared_memory():

    blocks = []
    for _ in range(2 * MEMORY_LIMIT_BYTES // (32 * MIB)):
        blocks.append(mmap.mmap(-1, 32 * MIB))
        np.frombuffer(blocks[-1], np.uint8).fill(1)


@pytest.mark.parametrize("greedy", [allocate, allocate_in_a_child, allocate_shared_memory])
def test_a_greedy_task_fails_alone_beside_a_full_store(unharmed, client, greedy):
    blocks = [shoal.remote(block).options(max_retries=0).remote(n) for n in range(8)]
    shoal.wait(blocks, num_returns=8, fetch_local=False, timeout=WAIT_S)
    with pytest.raises(OutOfMemoryError):
        call(greedy, max_retries=0)
    assert call(lambda array: array[-1], blocks[7]) == 7


def test_a_greedy_entrypoint_fails_alone(unharmed, ns):
    ns.apply(job("greedy", shlex.join(["python", "-c", GREEDY_PROGRAM]), **ON_DEMO))
    ns.wait("greedy", "Finished", "shoaljob")
    status = ns.status("greedy", "shoaljob")
    assert status["reason"] == "AppFailed" and "memory" in status["message"]


def test_a_greedy_command_of_kubectl_exec_fails_alone(unharmed, ns):
    with pytest.raises(Refused, match="137"):
        ns.kubectl("exec", worker_pod(ns), "--", "python", "-c", GREEDY_PROGRAM)


def test_a_task_that_fills_dev_shm_fails_alone(unharmed, ns, client):
    def fill():
        with open("/dev/shm/file", "wb", buffering=0) as file:
            while True:
                file.write(bytes(MIB))

    try:
        with pytest.raises(OutOfMemoryError):
            call(fill, max_retries=0)
    finally:
        inside(ns, worker_pod(ns), "rm /dev/shm/file")


def test_a_full_claim_refuses_an_upload_and_the_head_goes_on(unharmed, ns, tmp_path):
    (tmp_path / "data").write_bytes(os.urandom(4 * MIB))
    submission = {"entrypoint": "true", "runtime_env": {"working_dir": str(tmp_path)}}
    free = "$(df --block-size=1 --output=avail . | tail -n 1)"
    inside(ns, "demo-head", f"cd /var/lib/shoal && fallocate -l $(({free} - {MIB})) filler")
    with ns.address("demo") as address:
        jobs = JobSubmissionClient(address)
        try:
            with pytest.raises(Exception, match="disk"):
                jobs.submit_job(**submission)
        finally:
            inside(ns, "demo-head", "rm /var/lib/shoal/filler")
        submitted = jobs.submit_job(**submission)
        eventually(lambda: jobs.get_job_status(submitted) == "SUCCEEDED")


def test_spilling_stops_short_of_the_pod_s_storage_limit(ns, client):
    with extra_group(ns, read_only({"ephemeral-storage": "200Mi"})) as pod:
        ns.kubectl("wait", f"pod/{pod}", "--for=condition=Ready", TIMEOUT)

        def hoard():
            kept = []
            with contextlib.suppress(OutOfDiskError):
                while len(kept) < 20:
                    kept.append(shoal.put(block(1)))
            return len(kept), int(subprocess.check_output(["du", "-sm", "/tmp"]).split()[0])

        count, used_mib = call(hoard, num_cpus=0, resources={"extra": 1}, max_retries=0)
        assert count < 20 and 32 <= used_mib < 200


# SIGTERM and the grace period


def test_a_deleted_pod_finishes_its_task_and_hands_over_its_objects(ns, client):
    pod, ledger = worker_pod(ns), start_ledger()
    stored = shoal.remote(lambda: np.arange(MIB)).options(max_retries=0).remote()
    shoal.wait([stored], fetch_local=False, timeout=WAIT_S)
    task = shoal.remote(held_until_released).options(max_retries=0).remote(ledger)
    eventually(lambda: runs(ledger))
    with ending_of(ns, pod) as ending:
        ns.kubectl("delete", "pod", pod, "--wait=false")
        eventually(lambda: not container_status(ns, pod)["ready"])
        ledger.release.remote()
        assert shoal.get(task, timeout=WAIT_S) == pod
        assert ending()["exitCode"] == 0
    assert shoal.get(stored, timeout=WAIT_S)[-1] == MIB - 1


def test_a_task_that_outlasts_the_grace_period_is_retried_and_the_node_is_not_killed(ns, client):
    eventually(lambda: len(ns.pods("work")) == 1)
    pod, ledger = worker_pod(ns), start_ledger()
    task = shoal.remote(held_until_released).remote(ledger)
    eventually(lambda: runs(ledger))
    with ending_of(ns, pod) as ending:
        ns.kubectl("delete", "pod", pod, "--wait=false")
        assert ending()["exitCode"] == 0
    ledger.release.remote()
    assert shoal.get(task, timeout=WAIT_S) != pod


def test_a_node_under_a_shell_of_the_user_s_drains_too(ns, client):
    with extra_group(ns, read_only(command=["sh", "-c", "$SHOAL_START_COMMAND; true"])) as pod:
        ledger, there = start_ledger(), {"num_cpus": 0, "resources": {"extra": 1}}
        task = shoal.remote(held_until_released).options(max_retries=0, **there).remote(ledger)
        eventually(lambda: runs(ledger))
        ns.kubectl("wait", f"pod/{pod}", "--for=condition=Ready", TIMEOUT)
        with ending_of(ns, pod) as ending:
            ns.kubectl("delete", "pod", pod, "--wait=false")
            eventually(lambda: not container_status(ns, pod)["ready"])
            ledger.release.remote()
            assert shoal.get(task, timeout=WAIT_S) == pod
            assert ending()["exitCode"] != 128 + signal.SIGKILL


def test_a_pod_that_is_deleted_during_its_set_up_ends_at_once(ns):
    with extra_group(ns, read_only(args=["echo setting up; sleep 9999"])) as pod:
        eventually(lambda: "running" in container_status(ns, pod)["state"])
        eventually(lambda: "setting up" in ns.kubectl("logs", pod))
        with ending_of(ns, pod) as ending:
            ns.kubectl("delete", "pod", pod, "--wait=false")
            assert ending()["exitCode"] != 128 + signal.SIGKILL


def test_a_new_head_pod_reads_the_journal_from_its_claim(ns):
    class Counter:
        count = 0

        def add(self):
            self.count += 1
            return self.count

    ns.wait("demo")
    with ns.connected("demo"):
        options = {"name": "counter", "lifetime": "detached", "num_cpus": 0.01}
        counter = shoal.remote(Counter).options(**options).remote()
        assert shoal.get(counter.add.remote(), timeout=WAIT_S) == 1
    old = uids(nodes(ns))
    with ending_of(ns, "demo-head") as ending:
        ns.kubectl("delete", "pod", "demo-head", "--wait=false")
        assert ending()["exitCode"] == 0
    eventually(lambda: uids(nodes(ns)) - old)
    ns.kubectl("wait", "pod/demo-head", "--for=condition=Ready", TIMEOUT)
    with ns.connected("demo"):
        counter = shoal.get_actor("counter")
        assert shoal.get(counter.add.remote(), timeout=WAIT_S) == 2
        shoal.kill(counter)


# Probes


def test_a_node_that_hangs_is_restarted_and_joins_again(ns):
    usual = ns.get("pod", worker_pod(ns))["spec"]["containers"][0]["livenessProbe"]
    sooner = {"periodSeconds": 2, "failureThreshold": 1, "terminationGracePeriodSeconds": 1}
    with extra_group(ns, read_only(livenessProbe=usual | sooner)) as pod:
        ns.kubectl("wait", f"pod/{pod}", "--for=condition=Ready", TIMEOUT)
        inside(ns, pod, "kill -STOP $(grep -lx shoal-agent /proc/*/comm | cut -d/ -f3)")
        eventually(lambda: any("liveness" in each for each in ns.events("Killing")))
        eventually(lambda: (now := container_status(ns, pod))["restartCount"] and now["ready"])


def test_probes_are_answered_while_tasks_take_all_the_cpu(unharmed, ns, client):
    def spin():
        end = time.monotonic() + 6
        while time.monotonic() < end:
            pass

    def failed_probes():
        about = [each for each in ns.list("events") if each["involvedObject"]["name"] == pod]
        return sum(each["count"] for each in about if each["reason"] == "Unhealthy")

    pod = worker_pod(ns)
    before = failed_probes()
    shoal.get(
        [shoal.remote(spin).options(num_cpus=0.25).remote() for _ in range(4)], timeout=WAIT_S
    )
    assert failed_probes() == before


# Secret volumes


def test_the_token_is_rotated_through_its_volume_under_a_running_task(unharmed, ns, client):
    def mount(**keys):
        set_tokens(ns, **keys)
        # A change to a pod makes the kubelet refresh its volumes now, and not within a minute.
        ns.kubectl("annotate", "pods", "--all", "--overwrite", f"shoal.dev/e2e={uuid.uuid4()}")
        show = "cd /etc/shoal/token && tail -n 1 *"
        wanted = set(keys.values())
        for pod in names(nodes(ns)):
            eventually(lambda pod=pod: set(re.findall(r"\w{64}", inside(ns, pod, show))) == wanted)

    def status(token):
        with forwarded(ns, "pod/demo-head", 10001) as url:
            command = ["shoal", "status", f"--address={url.replace('http', 'shoal')}"]
            return subprocess.run(command, env=os.environ | {"SHOAL_TOKEN": token}).returncode

    old, new, ledger = ns.token("demo"), secrets.token_hex(), start_ledger()
    task = shoal.remote(held_until_released).options(max_retries=0).remote(ledger)
    eventually(lambda: runs(ledger))
    mount(token=old, accepted=new)
    mount(token=new, accepted=old)
    ledger.release.remote()
    assert shoal.get(task, timeout=WAIT_S) == worker_pod(ns)
    mount(token=new)
    eventually(lambda: status(old) != 0)
    assert status(new) == 0
