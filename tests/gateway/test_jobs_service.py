import json
import os
import shlex
import signal

import grpc
import psutil
import pytest

from shoal.protocol import jobs_pb2 as pb
from shoal.protocol.jobs_pb2_grpc import JobsStub
from shoal.wire.job_records import LOG_PAGE_BYTES, LOG_PAGES_KEPT
from steering import eventually, is_alive

ENDED = (pb.Job.SUCCEEDED, pb.Job.FAILED, pb.Job.STOPPED)


class Jobs:
    def __init__(self, channel):
        self.stub = JobsStub(channel)

    def submit(self, entrypoint, **fields):
        request = pb.SubmitJobRequest(entrypoint=entrypoint, **fields)
        return self.stub.SubmitJob(request).job.submission_id

    def get(self, job):
        return self.stub.GetJob(pb.GetJobRequest(submission_id=job), wait_for_ready=True)

    def until(self, job, *statuses):
        def reached():
            try:
                return (found := self.get(job)).status in (statuses or ENDED) and found
            except grpc.RpcError as error:
                assert error.code() == grpc.StatusCode.UNAVAILABLE

        return eventually(reached)

    def stream(self, job, **fields):
        return self.stub.GetJobLogs(pb.GetJobLogsRequest(submission_id=job, **fields))

    def logs(self, job, **fields):
        return b"".join(chunk.data for chunk in self.stream(job, **fields)).decode()

    def stop(self, job):
        return self.stub.StopJob(pb.StopJobRequest(submission_id=job)).stopped


@pytest.fixture
def jobs(shared_head, channel_to):
    return Jobs(channel_to(shared_head))


def python(code):
    return f"python -c {shlex.quote(code)}"


def wait_for_file(path):
    return f"until [ -e {path} ]; do sleep 0.02; done"


def child_named(node, name):
    return next(each for each in psutil.Process(node.pid).children() if each.name() == name)


def code_of(call, *args, **kwargs):
    with pytest.raises(grpc.RpcError) as caught:
        call(*args, **kwargs)
    return caught.value.code()


def test_a_ray_program_runs_as_a_driver_of_the_cluster_in_its_environment(jobs, shared_head):
    program = (
        "import os, ray; ray.init();"
        "word = ray.get(ray.remote(lambda: os.environ['WORD']).remote());"
        "print(word, os.environ['WORD'], os.environ['SHOAL_JOB_SUBMISSION_ID'], "
        "ray.get_runtime_context().get_job_id())"
    )
    env = json.dumps({"env_vars": {"WORD": "cod"}})
    job = jobs.until(jobs.submit(python(program), submission_id="a <b>", runtime_env_json=env))
    assert (job.status, job.exit_code) == (pb.Job.SUCCEEDED, 0), job.message
    assert jobs.logs("a <b>") == f"cod cod a <b> {job.job_id}\n"
    assert job.node_id == shared_head.node_id
    assert 0 < job.start_time_ms <= job.end_time_ms


def test_a_failure_says_how_and_quotes_the_output(jobs):
    job = jobs.until(jobs.submit("echo broken >&2; exit 7"))
    assert (job.status, job.exit_code) == (pb.Job.FAILED, 7)
    assert "exit code 7" in job.message and job.message.endswith("broken")


def test_a_second_submission_of_an_id_starts_nothing(jobs, tmp_path):
    request = pb.SubmitJobRequest(submission_id="once", entrypoint=f"echo x >> {tmp_path}/runs")
    replies = [jobs.stub.SubmitJob.future(request) for _ in range(6)]
    assert sum(reply.result().created for reply in replies) == 1
    jobs.until("once")
    assert not jobs.stub.SubmitJob(request).created
    assert (tmp_path / "runs").read_text() == "x\n"


def test_logs_can_be_followed_and_resumed(jobs, tmp_path):
    job = jobs.submit(f"echo one; {wait_for_file(tmp_path / 'go')}; printf two")
    stream = jobs.stream(job, follow=True)
    assert next(stream).data == b"one\n"
    (tmp_path / "go").touch()
    assert b"".join(chunk.data for chunk in stream) == b"two"
    assert jobs.logs(job, offset=2) == "e\ntwo"


def test_only_the_end_of_a_long_output_is_kept(jobs):
    kept_bytes = LOG_PAGE_BYTES * LOG_PAGES_KEPT
    job = jobs.submit(f"echo first; head -c {kept_bytes + 2**20} /dev/zero; echo last")
    jobs.until(job)
    text = jobs.logs(job)
    assert kept_bytes - LOG_PAGE_BYTES < len(text) <= kept_bytes
    assert text.strip("\0") == "last\n"


def test_stop_ends_even_children_that_ignore_sigterm(jobs):
    env = json.dumps({"env_vars": {"SHOAL_JOB_STOP_WAIT_TIME_S": "0.2"}})
    job = jobs.submit("trap '' TERM; sleep 600 & echo $!; wait", runtime_env_json=env)
    pid = int(eventually(lambda: jobs.logs(job)))
    assert jobs.stop(job)
    assert jobs.until(job).status == pb.Job.STOPPED
    eventually(lambda: not is_alive(pid))
    assert not jobs.stop(job)


def test_what_an_entrypoint_leaves_running_ends_with_the_job(jobs):
    job = jobs.submit("sleep 600 & echo $!")
    assert jobs.until(job).status == pb.Job.SUCCEEDED
    pid = int(jobs.logs(job))
    eventually(lambda: not is_alive(pid))


def test_a_job_waits_for_its_resources_and_can_be_stopped_meanwhile(jobs):
    job = jobs.submit("true", entrypoint_resources={"GPU": 3})
    assert jobs.get(job).status == pb.Job.PENDING and "GPU" in jobs.get(job).message
    active = jobs.stub.ListJobs(pb.ListJobsRequest(active_only=True)).jobs
    assert [each.submission_id for each in active] == [job]
    delete = pb.DeleteJobRequest(submission_id=job)
    assert code_of(jobs.stub.DeleteJob, delete) == grpc.StatusCode.FAILED_PRECONDITION
    assert jobs.stop(job) and jobs.get(job).status == pb.Job.STOPPED
    jobs.stub.DeleteJob(delete)
    assert code_of(jobs.get, job) == grpc.StatusCode.NOT_FOUND
    jobs.submit("echo again", submission_id=job)
    assert jobs.until(job).status == pb.Job.SUCCEEDED


@pytest.mark.parametrize(
    "fields",
    [
        {"entrypoint": " "},
        {"entrypoint": "a\0"},
        {"runtime_env_json": "{"},
        {"entrypoint": "x" * 2**17},
        {"submission_id": "x" * 4097},
        {"metadata": {"note": "x" * 2**22}},
        {"runtime_env_json": "[1]"},
        {"runtime_env_json": "[" * 100_000},
        {"runtime_env_json": f'{{"pip": "{__file__}"}}'},
        {"runtime_env_json": '{"no_such": 1}'},
        {"runtime_env_json": '{"working_dir": "."}'},
        {"entrypoint_resources": {"CPU": -1}},
        {"entrypoint_resources": {"GPU": 1.5}},
        {"entrypoint_resources": {"x": float("nan")}},
        {"entrypoint_label_selector": {"zone": "in(("}},
    ],
)
def test_a_bad_submission_is_refused_and_not_recorded(jobs, fields):
    fields = {"entrypoint": "true", "submission_id": "bad", **fields}
    assert code_of(jobs.submit, **fields) == grpc.StatusCode.INVALID_ARGUMENT
    assert code_of(jobs.get, "bad") == grpc.StatusCode.NOT_FOUND


def test_a_job_outlives_the_gateway_and_the_head_process(cluster, channel_to, tmp_path):
    head = cluster.add_node(client_port=0)
    jobs = Jobs(channel_to(head.started))
    job = jobs.submit(f"echo before; {wait_for_file(tmp_path / 'go')}; echo after")
    jobs.until(job, pb.Job.RUNNING)
    child_named(head, "shoal-gateway").kill()
    child_named(head, "shoal-head").kill()
    (tmp_path / "go").touch()
    assert jobs.until(job).status == pb.Job.SUCCEEDED
    assert jobs.logs(job) == "before\nafter\n"


def test_a_job_that_is_lost_with_its_node_fails_and_is_not_run_again(cluster, channel_to):
    head, worker = cluster.add_node(client_port=0), cluster.add_node()
    jobs = Jobs(channel_to(head.started))
    job = jobs.submit("echo $$; sleep 600")
    pid = int(eventually(lambda: jobs.logs(job)))
    os.kill(worker.pid, signal.SIGKILL)
    ended = jobs.until(job)
    assert ended.status == pb.Job.FAILED and worker.node_id in ended.message
    assert jobs.logs(job) == f"{pid}\n"
    eventually(lambda: not is_alive(pid))


def test_only_the_end_of_the_output_is_sent_to_who_asks_for_that(jobs):
    job = jobs.until(jobs.submit("seq 100000")).submission_id
    assert jobs.logs(job, tail_bytes=13) == "99999\n100000\n"
    assert jobs.logs(job, tail_bytes=10**9) == jobs.logs(job)


def test_a_failure_quotes_no_part_of_the_token(jobs, shared_head):
    job = jobs.until(jobs.submit("for i in $(seq 200); do echo -n $SHOAL_TOKEN-; done; exit 1"))
    assert "[token]-" in job.message and shared_head.token[-8:] not in job.message
