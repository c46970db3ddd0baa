"""Where a submitted job runs, and what becomes of it when its node or the head's goes."""

import asyncio
import os
import shlex
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pytest

import shoal
from shoal.job_submission import JobSubmissionClient
from shoal.protocol import admin_pb2, jobs_pb2
from shoal.protocol.admin_pb2_grpc import AdminStub
from shoal.protocol.jobs_pb2_grpc import JobsStub
from steering import eventually, head_process, is_alive

WAITS = "Its entrypoint waits for room on a worker node"


class Site:
    """A cluster whose head's node can be replaced, on the same ports and journal."""

    def __init__(self, cluster, channel_to, folder):
        self.cluster, self.folder = cluster, folder
        with ExitStack() as held:
            trials = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
            ports = [each.getsockname()[1] for each in trials]
        self._options = dict(zip(("port", "client_port", "dashboard_port"), ports, strict=True))
        self._options["journal_dir"] = str(folder / "journal")
        self.head = cluster.add_node(**self._options)
        self.jobs = self.client("shoal")
        self._channel = channel_to(self.head.started)
        self.admin = AdminStub(self._channel)

    def client(self, scheme):
        port = self._options["client_port" if scheme == "shoal" else "dashboard_port"]
        return JobSubmissionClient(f"{scheme}://127.0.0.1:{port}")

    def lose_head(self, signal_number=signal.SIGKILL):
        pids = [self.head.pid, head_process(self.head).pid]
        os.kill(self.head.pid, signal_number)
        eventually(lambda: not any(map(is_alive, pids)))
        self.cluster.remove_node(self.head)

    def new_head(self):
        self.head = self.cluster.add_node(token=self.head.started.token, **self._options)

    def expect(self, *kinds):
        self.admin.ExpectWorkers(admin_pb2.ExpectWorkersRequest(kinds=kinds))

    def drain(self, node, deadline_s):
        request = admin_pb2.DrainNodeRequest(node_id=node.node_id, deadline_seconds=deadline_s)
        self.admin.DrainNode(request)

    def gate(self, name):
        return f"until [ -e {self.folder}/{name} ]; do sleep 0.02; done"

    def open(self, name):
        (self.folder / name).touch()

    def wait_for(self, name):
        eventually((self.folder / name).exists)

    def start(self, entrypoint="sleep 600", **options):
        job = self.jobs.submit_job(entrypoint=entrypoint, **options)
        eventually(lambda: self.jobs.get_job_status(job) != "PENDING")
        return self.jobs.get_job_info(job)

    def waiting(self, **options):
        job = self.jobs.submit_job(entrypoint="true", **options)
        assert self.jobs.get_job_info(job).message.startswith(WAITS)
        return job

    def end_of(self, job):
        eventually(lambda: self.jobs.get_job_status(job).is_terminal())
        return self.jobs.get_job_info(job)

    def was_interrupted(self, job):
        request = jobs_pb2.GetJobRequest(submission_id=job)
        return JobsStub(self._channel).GetJob(request, wait_for_ready=True).interrupted


@pytest.fixture
def site(cluster, channel_to, tmp_path):
    return Site(cluster, channel_to, tmp_path)


def kind(more=True, labels=None, **resources):
    return admin_pb2.WorkerKind(resources=resources, labels=labels, more=more)


def python(code):
    return f"python -c {shlex.quote(code)}"


def test_a_job_waits_for_a_worker_that_is_expected_also_under_a_new_head(site):
    site.expect(kind(CPU=1))
    job = site.waiting()
    site.lose_head()
    site.new_head()
    assert site.jobs.get_job_info(job).message.startswith(WAITS)
    [demand] = site.admin.GetClusterState(
        admin_pb2.GetClusterStateRequest(), wait_for_ready=True
    ).demand
    assert demand.shape.label_selector == {"ray.io/node-id": f"!in({site.head.node_id})"}
    worker = site.cluster.add_node()
    assert site.end_of(job).driver_node_id == worker.node_id


def test_a_job_takes_the_head_s_node_once_no_worker_will_suit_it(site):
    site.expect(kind(CPU=0.5))
    assert site.start("true", entrypoint_num_cpus=1).driver_node_id == site.head.node_id
    pinned = site.start("true", entrypoint_resources={"node:__internal_head__": 0.001})
    assert pinned.driver_node_id == site.head.node_id
    job = site.waiting()
    site.expect()
    assert site.end_of(job).driver_node_id == site.head.node_id


def test_a_job_that_waits_for_a_worker_holds_up_no_actor(site):
    site.cluster.connect()
    site.expect(kind())
    site.waiting()
    actor = shoal.remote(num_cpus=0)(type("Actor", (), {"ping": lambda self: 1})).remote()
    assert shoal.get(actor.ping.remote(), timeout=60) == 1


def test_a_full_worker_is_waited_for_only_if_its_tasks_will_end_or_another_can_come(site):
    worker = site.cluster.add_node(resources={"disk": 1})
    task = f"import os; os.system('touch {site.folder}/busy; {site.gate('go')}')"
    site.start(
        python(
            f"import shoal; shoal.get(shoal.remote(resources={{'disk': 1}})(lambda: exec({task!r}))"
            ".remote())"
        )
    )
    site.wait_for("busy")
    holder = site.jobs.submit_job(entrypoint="sleep 600", entrypoint_num_cpus=1)
    eventually(lambda: site.jobs.get_job_info(holder).message.startswith(WAITS))
    site.open("go")
    eventually(lambda: site.jobs.get_job_status(holder) == "RUNNING")
    assert site.jobs.get_job_info(holder).driver_node_id == worker.node_id

    site.expect(kind(CPU=1))
    job = site.waiting(entrypoint_num_cpus=1)
    site.expect(kind(CPU=1, more=False))
    assert site.end_of(job).driver_node_id == site.head.node_id


def test_a_job_waits_for_a_worker_that_has_yet_to_find_a_new_head(site):
    worker = site.cluster.add_node()
    os.kill(worker.pid, signal.SIGSTOP)
    try:
        site.lose_head()
        site.new_head()
        site.jobs.list_jobs()
        job = site.waiting()
    finally:
        os.kill(worker.pid, signal.SIGCONT)
    assert site.end_of(job).driver_node_id == worker.node_id


def test_workers_of_no_real_size_are_refused(site):
    for amount in (-1, float("nan"), float("inf")):
        with pytest.raises(grpc.RpcError, match="finite"):
            site.expect(kind(CPU=amount))


PROGRAM = """
import os, sys, time
import shoal

def wait(name):
    while not os.path.exists(f"{sys.argv[1]}/{name}"):
        time.sleep(0.02)

@shoal.remote(num_cpus=0)
class Counter:
    count = 0
    def add(self):
        self.count += 1
        return self.count

@shoal.remote(resources={"other": 1})
def read():
    return open("word").read()

counters = [Counter.remote() for _ in range(4)]
print(shoal.get([each.add.remote() for each in counters]), flush=True)
wait("away")
word = read.remote()  # on a node that has yet to fetch the folder
print(shoal.get([each.add.remote() for each in counters]))
for number in range(300_000):
    print(number)
open(f"{sys.argv[1]}/printed", "w").close()
print(shoal.get(word))
wait("back")
print(shoal.get([each.add.remote() for each in [*counters, Counter.remote()]]))
"""


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "drained"])
def test_a_job_its_actors_and_its_followers_outlive_the_head_s_node(site, tmp_path, how):
    site.cluster.add_node(labels={"for": "jobs"})
    site.cluster.add_node(resources={"other": 1}, _temp_dir=str(tmp_path / "other"))
    (app := tmp_path / "app").mkdir()
    (app / "main.py").write_text(PROGRAM)
    (app / "word").write_text("cod")
    job = site.start(
        f"python main.py {tmp_path} 2>{tmp_path}/errors",
        runtime_env={"working_dir": str(app)},
        entrypoint_label_selector={"for": "jobs"},
    ).submission_id
    heard = {"shoal": [], "http": []}

    async def follow(client, texts):
        async for text in client.tail_job_logs(job):
            texts.append(text)

    with ThreadPoolExecutor() as threads:
        followers = [
            threads.submit(asyncio.run, follow(site.client(scheme), texts))
            for scheme, texts in heard.items()
        ]
        try:
            eventually(lambda: all(heard.values()))
            site.lose_head(how)
            asked_meanwhile = threads.submit(site.jobs.get_job_status, job)
            site.open("away")
            site.wait_for("printed")
            site.new_head()
            assert asked_meanwhile.result() == "RUNNING"
        finally:
            site.open("back")
        assert site.end_of(job).status == "SUCCEEDED", (tmp_path / "errors").read_text()
        for each in followers:
            each.result()
    numbers = "".join(f"{number}\n" for number in range(300_000))
    whole = f"[1, 1, 1, 1]\n[2, 2, 2, 2]\n{numbers}cod\n[3, 3, 3, 3, 1]\n"
    outputs = [site.jobs.get_job_logs(job), *map("".join, heard.values())]
    assert [each == whole for each in outputs] == [True] * 3


def test_only_a_job_on_the_head_s_node_is_lost_with_it_and_others_end_in_their_own_time(site):
    lost = site.start(f"echo x >> {site.folder}/runs; sleep 600").submission_id
    site.wait_for("runs")
    site.cluster.add_node()
    job = site.start(f"echo $$; {site.gate('go')}; echo done; exit 3").submission_id
    pid = int(eventually(lambda: site.jobs.get_job_logs(job)))
    site.lose_head()
    site.open("go")
    eventually(lambda: not os.path.exists(f"/proc/{pid}"))
    site.new_head()
    back_ms = time.time() * 1000
    info = site.end_of(job)
    assert (info.driver_exit_code, site.jobs.get_job_logs(job)) == (3, f"{pid}\ndone\n")
    assert info.end_time < site.head.started.started_at * 1000 < back_ms
    assert site.end_of(lost).status == "FAILED" and not site.was_interrupted(lost)
    assert (site.folder / "runs").read_text() == "x\n"


def test_a_driver_that_starts_while_the_head_is_away_waits_for_it(site):
    site.cluster.add_node()
    program = python("import shoal; print(shoal.get(shoal.remote(lambda: 42).remote()))")
    errors = site.folder / "errors"
    job = site.start(f"{site.gate('go')}; {program} 2>{errors}").submission_id
    site.lose_head()
    site.open("go")
    eventually(lambda: errors.exists() and errors.read_text())
    site.new_head()
    info = site.end_of(job)
    assert (info.status, site.jobs.get_job_logs(job)) == ("SUCCEEDED", "42\n"), errors.read_text()
    assert info.job_id


def test_a_job_that_is_being_set_up_names_its_node(site, tmp_path):
    worker = site.cluster.add_node()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        uri = f"http://127.0.0.1:{silent.getsockname()[1]}/app.zip"
        job = site.jobs.submit_job(entrypoint="true", runtime_env={"working_dir": uri})
        eventually(lambda: site.jobs.get_job_info(job).driver_node_id == worker.node_id)
        assert site.jobs.get_job_status(job) == "PENDING"


@pytest.mark.parametrize("on_head", [False, True])
def test_a_job_that_outlasts_a_drain_can_save_its_work_and_is_told_as_interrupted(site, on_head):
    node = site.head if on_head else site.cluster.add_node()
    job = site.start("trap 'echo saved; exit 0' TERM; echo begun; sleep 600 & wait").submission_id
    eventually(lambda: site.jobs.get_job_logs(job))
    site.drain(node, 0.1)
    eventually(lambda: not is_alive(node.pid))
    if on_head:
        site.cluster.remove_node(node)
        site.new_head()
    info = site.end_of(job)
    assert info.status == "FAILED" and site.was_interrupted(job)
    assert "drained" in info.message and "submit it again" in info.message
    assert site.jobs.get_job_logs(job) == "begun\nsaved\n"


@pytest.mark.parametrize(("code", "status"), [(0, "SUCCEEDED"), (1, "FAILED")])
def test_a_job_that_ends_within_a_drain_keeps_its_own_ending(site, code, status):
    worker = site.cluster.add_node()
    job = site.start(f"{site.gate('go')}; exit {code}").submission_id
    site.drain(worker, 600)
    eventually(lambda: is_draining(site, worker))
    site.open("go")
    assert site.end_of(job).status == status and not site.was_interrupted(job)
    eventually(lambda: not is_alive(worker.pid))


def test_a_job_whose_draining_node_ends_while_the_head_is_away_was_interrupted(site):
    worker = site.cluster.add_node()
    job = site.start().submission_id
    site.drain(worker, 600)
    eventually(lambda: is_draining(site, worker))
    site.lose_head()
    site.cluster.remove_node(worker, allow_graceful=False)
    site.new_head()
    assert site.end_of(job).status == "FAILED" and site.was_interrupted(job)


def is_draining(site, node):
    nodes = site.admin.GetClusterState(admin_pb2.GetClusterStateRequest()).nodes
    return any(each.id == node.node_id and each.state == each.DRAINING for each in nodes)
