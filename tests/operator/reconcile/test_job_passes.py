"""The job reconciler against real gateways, with an API server that only stores."""

import asyncio
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from commands import run_json
from shoal.cluster_utils import Cluster
from shoal.job_submission import JobSubmissionClient
from shoal.protocol import admin_pb2, admin_pb2_grpc, jobs_pb2_grpc
from shoal.protocol.channel import Tls
from shoal_operator.plan.runtime import WorkerKind
from shoal_operator.reconcile.gateway import Credentials, Gateway
from shoal_operator.reconcile.jobs import JobReconciler
from steering import PATIENCE_S

HEAD_READY = {"type": "HeadReady", "status": "True", "reason": "Ready"}


class Api:
    def __init__(self, name, **spec):
        def body(kind, **rest):
            metadata = {"name": name, "namespace": "ns", "uid": f"uid-{name}", "generation": 1}
            return {"kind": kind, "metadata": metadata, **rest}

        self.key = "ns", name
        self.objects = {
            "ShoalJob": body(
                "ShoalJob", spec={"clusterSelector": {"shoal.dev/cluster": name}, **spec}
            ),
            "ShoalCluster": body("ShoalCluster", status={"conditions": [HEAD_READY]}),
        }

    async def get(self, kind, _namespace, _name):
        return self.objects.get(kind)

    async def set_status(self, body, status):
        self.objects[body["kind"]] = body | {"status": json.loads(json.dumps(status))}

    async def select(self, kind, *_):
        return [self.objects[kind]] if kind in self.objects else []

    async def apply(self, _owner, body, _exists):
        self.objects[body["kind"]] = body | {"metadata": body["metadata"] | {"uid": "applied"}}

    async def post_event(self, *_):
        pass

    def operate(self, target, credentials, until=lambda status: "endTime" in status):
        """Starts an operator, and ends it once the status is as wanted."""

        async def passes():
            gateway, deadline = Gateway(target, credentials), time.monotonic() + PATIENCE_S
            jobs = JobReconciler(self, lambda _: gateway, lambda _: None, lambda _: [])
            try:
                while True:
                    await jobs.reconcile(self.key)
                    if until(status := self.objects["ShoalJob"]["status"]):
                        return status
                    assert time.monotonic() < deadline, status
                    await asyncio.sleep(0.02)
            finally:
                await gateway.close()

        return asyncio.run(passes())


@pytest.fixture(scope="module")
def head():
    nodes = Cluster()
    started = nodes.add_node(num_cpus=1, client_port=0, node_name="the-pod").started
    yield started.client_address, Credentials(started.token)
    nodes.shutdown()


def failing(status):
    return status["reason"] not in ("WaitingForCluster", "Submitting", "Running")


def test_the_status_ends_with_the_output_as_printable_text_without_the_token(head):
    written = r"b'\x1b[31mred\x1b[0m \xff\0\xc2\x85 caf\xc3\xa9 '"
    program = f"import sys; sys.stdout.buffer.write({written})"
    entrypoint = f"seq 500000; python -c {shlex.quote(program)}; echo $SHOAL_TOKEN; exit 1"
    status = Api("bytes", entrypoint=entrypoint).operate(*head)
    end = "500000\nred \ufffd\ufffd\ufffd café [token]"
    assert status["output"].endswith(f"{end}\n") and len(status["output"].encode()) == 16384
    assert "red" in status["message"] and "\x1b" not in status["message"]
    assert status["podName"] == "the-pod"


def test_a_job_starts_again_on_the_worker_that_replaces_a_drained_one(cluster, tmp_path):
    started = cluster.add_node(client_port=0).started
    head = started.client_address, Credentials(started.token)

    async def expect_workers():
        gateway = Gateway(*head)
        await gateway.expect_workers([WorkerKind({"CPU": 1}, {}, more=False)])
        await gateway.close()

    first = cluster.add_node(node_name="first", drain_timeout_s=0.1)
    asyncio.run(expect_workers())
    api = Api("drained", entrypoint=f"mkdir {tmp_path}/ran || exit 0; echo begun; sleep 600")
    api.operate(*head, until=lambda status: status.get("output"))
    os.kill(first.pid, signal.SIGTERM)
    api.operate(
        *head, until=lambda status: "waits for room on a worker" in status.get("message", "")
    )
    cluster.add_node(node_name="second")
    status = api.operate(*head)
    assert (status["reason"], status["failed"], status["podName"]) == ("Succeeded", 0, "second")
    [earlier] = status["earlierAttempts"]
    assert (earlier["reason"], earlier["podName"]) == ("Interrupted", "first")


def test_no_cut_leaves_a_part_of_the_token(head):
    entrypoint = "for i in $(seq 1000); do echo $SHOAL_TOKEN; done"
    output = Api("tokens", entrypoint=entrypoint).operate(*head)["output"]
    assert "[token]" in output and set(output) <= set("[token]\n")


def test_a_new_operator_adds_what_a_stopped_job_printed_last(head):
    api = Api("late", entrypoint="trap 'echo last; exit' TERM; echo first; sleep 999 & wait")
    api.operate(*head, until=lambda status: status.get("output") == "first\n")
    api.objects["ShoalJob"]["spec"]["activeDeadlineSeconds"] = 1
    status = api.operate(*head, until=lambda status: status["jobStatus"] == "STOPPED")
    assert status["reason"] == "DeadlineExceeded" and status["output"].endswith("last\n")


def test_a_job_that_ended_under_an_older_operator_gains_its_output(head):
    api = Api("older", entrypoint="echo done")
    status = api.operate(*head)
    del status["output"], status["outputTime"], status["podName"]
    assert api.operate(*head)["output"] == "done\n"


def test_a_refused_token_is_named_and_the_job_goes_on_once_it_is_right(head):
    api = Api("token", entrypoint="true")
    api.operate(*head, until=lambda status: status["reason"] == "Submitting")
    status = api.operate(head[0], Credentials("wrong"), failing)
    assert status["reason"] == "TokenRefused" and "UNAUTHENTICATED" in status["message"]
    assert api.operate(*head)["reason"] == "Succeeded"


def test_a_tls_failure_is_named(head, tmp_path):
    stranger = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=ca -keyout"
    authority = subprocess.run(
        [*stranger.split(), tmp_path / "key"], capture_output=True, check=True
    ).stdout
    credentials = Credentials(head[1].token, Tls(authority))
    status = Api("tls", entrypoint="true").operate(head[0], credentials, failing)
    assert status["reason"] == "TlsFailed" and "UNAVAILABLE" in status["message"]


def test_a_refused_connection_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        target = f"127.0.0.1:{closed.getsockname()[1]}"
        status = Api("closed", entrypoint="true").operate(target, Credentials("secret"), failing)
    assert status["reason"] == "HeadUnreachable" and "Connection refused" in status["message"]


def test_an_invalid_submission_fails_at_once(head):
    api = Api("path", entrypoint="true", runtimeEnvYAML="working_dir: /here", backoffLimit=3)
    status = api.operate(*head)
    assert (status["reason"], status["attempt"]) == ("InvalidSpec", 1)
    assert "INVALID_ARGUMENT" in status["message"] and "/here" in status["message"]


def submitter_of(head, name, **spec):
    """Returns the API server, and a function that runs the submitter's container here."""
    api = Api(name, submissionMode="K8sJobMode", **spec)
    template = {"spec": {"containers": [{"image": "shoal"}]}}
    api.objects["ShoalCluster"]["spec"] = {"headGroupSpec": {"template": template}}
    api.operate(*head, until=lambda _: "Job" in api.objects)
    [container] = api.objects["Job"]["spec"]["template"]["spec"]["containers"]

    def expanded(text):  # as the kubelet does
        return re.sub(r"\$\$|\$\(\w+\)", lambda found: "$" if found[0] == "$$" else "wrong", text)

    def run(change=lambda text: text):
        given = {each["name"]: each.get("value") for each in container["env"]}
        env = os.environ | {"SHOAL_ADDRESS": f"shoal://{head[0]}", "SHOAL_TOKEN": head[1].token}
        env["PATH"] = f"{os.path.dirname(sys.executable)}:{env['PATH']}"
        for variable in ("SHOAL_JOB_METADATA", "RAY_JOB_SUBMISSION_ID"):
            env[variable] = change(expanded(given[variable]))
        command = [expanded(word) for word in container["command"] + container["args"]]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE_S)

    return api, run


def test_a_submitter_that_is_run_again_only_shows_the_output(head, tmp_path):
    entrypoint = f"mkdir {tmp_path}/once && echo \"$WORD\" '$$' $(pwd) | cut -c-12"
    environment = "env_vars: {WORD: $(HOME)}"
    api, run = submitter_of(head, "pod", entrypoint=entrypoint, runtimeEnvYAML=environment)
    assert run().stdout.endswith("\n$(HOME) $$ /\n") and run().stdout == "$(HOME) $$ /\n"
    assert api.operate(*head)["reason"] == "Succeeded"


def test_a_submitter_starts_nothing_on_a_head_with_another_journal(head):
    api, run = submitter_of(head, "journal", entrypoint="true")
    done = run(lambda text: text.replace(api.objects["ShoalJob"]["status"]["clusterId"], "lost"))
    assert done.returncode == 1 and "lost its journal" in done.stderr


def test_deleting_an_interactive_job_stops_what_was_submitted(head, monkeypatch):
    monkeypatch.setenv("SHOAL_TOKEN", head[1].token)
    client = JobSubmissionClient(f"shoal://{head[0]}")
    job_id = client.submit_job(entrypoint="echo mine; sleep 600")
    api = Api("person", submissionMode="InteractiveMode", jobId=job_id)

    def until(status):
        if status.get("output") == "mine\n":
            api.objects["ShoalJob"]["metadata"]["deletionTimestamp"] = "now"
        return client.get_job_status(job_id) == "STOPPED"

    assert api.operate(*head, until=until)["jobId"] == job_id


class Refusing(jobs_pb2_grpc.JobsServicer, admin_pb2_grpc.AdminServicer):
    def __init__(self, code):
        self.code = code

    def GetClusterState(self, request, context):
        return admin_pb2.ClusterState(cluster_id="journal")

    def GetJob(self, request, context):
        context.abort(grpc.StatusCode.NOT_FOUND, "")

    def SubmitJob(self, request, context):
        context.abort(self.code, "not with secret")


@pytest.mark.parametrize(
    ("code", "phase", "reason"),
    [
        ("UNIMPLEMENTED", "Failed", "SubmissionRefused"),
        ("PERMISSION_DENIED", "Failed", "SubmissionRefused"),
        ("RESOURCE_EXHAUSTED", "Running", "SubmissionFailed"),
        ("UNKNOWN", "Running", "SubmissionFailed"),
        ("UNAUTHENTICATED", "Running", "TokenRefused"),
    ],
)
def test_a_failed_submission_is_quoted_and_ends_the_job_unless_it_can_pass(code, phase, reason):
    with ThreadPoolExecutor(1) as pool:
        server, service = grpc.server(pool), Refusing(grpc.StatusCode[code])
        jobs_pb2_grpc.add_JobsServicer_to_server(service, server)
        admin_pb2_grpc.add_AdminServicer_to_server(service, server)
        target = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        try:
            status = Api("no", entrypoint="true").operate(target, Credentials("secret"), failing)
        finally:
            server.stop(None).wait()
    assert (status["jobDeploymentStatus"], status["reason"]) == (phase, reason)
    assert f"({code}: not with [token])" in status["message"]


def saved_or_failed(status):
    return status.get("history", {}).get("state") in ("Saved", "Failed")


def test_the_head_writes_the_history_that_the_status_names(head, tmp_path):
    api = Api("kept", entrypoint="echo $SHOAL_TOKEN; exit 3", history={"path": str(tmp_path)})
    history = api.operate(*head, until=saved_or_failed)["history"]
    assert history["state"] == "Saved" and [history["path"]] == list(map(str, tmp_path.iterdir()))
    summary = run_json("history", history["path"])
    assert summary["exit_code"] == 3 and summary["output"].startswith("[token]")


@pytest.mark.parametrize(
    ("history", "why"),
    [
        ({"path": "/dev/null/folder"}, "Not a directory"),
        ({"path": "nowhere://bucket"}, "Protocol not known"),
    ],
)
def test_a_history_that_cannot_be_written_says_why(head, history, why):
    api = Api(f"unkept-{len(why)}", entrypoint="true", history=history)
    status = api.operate(*head, until=saved_or_failed)
    assert (status["reason"], status["history"]["state"]) == ("Succeeded", "Failed")
    assert why in status["history"]["message"]


def test_a_store_that_never_answers_is_given_up_in_time(head):
    with socket.create_server(("127.0.0.1", 0)) as store:
        history = {"path": f"ftp://127.0.0.1:{store.getsockname()[1]}/h", "timeoutSeconds": 2}
        api = Api("hung", entrypoint="true", history=history)
        history = api.operate(*head, until=saved_or_failed)["history"]
    assert (history["state"], history["message"]) == ("Failed", "It was not written within 2 s.")
