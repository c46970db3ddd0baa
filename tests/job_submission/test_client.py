import asyncio

import psutil
import pytest

from shoal.cluster_utils import Cluster
from shoal.exceptions import AuthenticationError
from shoal.job_submission import JobStatus, JobSubmissionClient
from shoal.job_submission.client import find_address
from shoal.util import state
from steering import eventually
from tcp_proxy import Proxy


@pytest.fixture(scope="module")
def head():
    nodes = Cluster()
    yield nodes.add_node(num_cpus=2, client_port=0, dashboard_port=0, resources={"disk": 1})
    nodes.shutdown()


@pytest.fixture(params=["shoal", "http"])
def address(request, head):
    where = head.started.client_address if request.param == "shoal" else head.started.dashboard_url
    return f"{request.param}://{where}"


@pytest.fixture
def client(address):
    return JobSubmissionClient(address, metadata={"team": "fish"})


def finish(client, job):
    eventually(lambda: client.get_job_status(job).is_terminal())
    return client.get_job_info(job)


def tail(client, job, on_text=lambda text: None):
    async def read():
        return [on_text(text) or text async for text in client.tail_job_logs(job)]

    return "".join(asyncio.run(read()))


def test_a_folder_is_uploaded_and_its_program_runs_with_its_modules(client, address, tmp_path):
    for folder in ("app", "library"):
        (tmp_path / folder).mkdir()
    (tmp_path / "library/__init__.py").write_text(f"WHERE = {address!r}")
    (tmp_path / "app/helper.py").write_text("def double(x): return 2 * x")
    (tmp_path / "app/secret.txt").write_text("left out")
    (tmp_path / "app/main.py").write_text(
        "import os, ray, helper, library\n"
        "task = ray.remote(lambda: (helper.double(21), library.WHERE))\n"
        "print(*ray.get(task.remote()), os.path.exists('secret.txt'))"
    )
    env = {
        "working_dir": str(tmp_path / "app"),
        "py_modules": [str(tmp_path / "library")],
        "excludes": ["*.txt"],
    }
    job = client.submit_job(entrypoint="python main.py", runtime_env=env, metadata={"run": "1"})
    info = finish(client, job)
    assert client.get_job_logs(job) == f"42 {address} False\n"
    assert (info.status, info.driver_exit_code, info.submission_id) == ("SUCCEEDED", 0, job)
    assert info.metadata == {"team": "fish", "run": "1"}
    assert info.driver_info.id == info.job_id
    assert job in [each.submission_id for each in client.list_jobs()]


def test_a_job_is_described_alike_by_both_protocols_and_the_state_api(head):
    grpc = JobSubmissionClient(f"shoal://{head.started.client_address}")
    http = JobSubmissionClient(f"http://{head.started.dashboard_url}")
    waiting = grpc.submit_job(entrypoint="true", entrypoint_num_cpus=99)
    job = grpc.submit_job(entrypoint="python -c 'import shoal; shoal.init(); 1 / 0'")
    info = finish(grpc, job)
    assert info == http.get_job_info(job) and info in http.list_jobs()
    row = state.get_job(job, head.address)
    assert info.driver_info.pid == row.driver_info.pid
    for name in ("start_time", "end_time", "status", "message", "job_id", "driver_node_id"):
        assert getattr(info, name) == row[name]
    assert 0 < grpc.get_job_info(waiting).start_time == http.get_job_info(waiting).start_time
    eventually(lambda: grpc.get_job_info(waiting).message.startswith("Its entrypoint needs"))
    row = state.get_job(waiting, head.address)
    assert row.end_time is None and row.message.startswith("Its entrypoint needs")
    grpc.stop_job(waiting)
    assert finish(grpc, waiting) == http.get_job_info(waiting)


def test_a_job_s_second_driver_does_not_pass_for_the_job(head):
    http = JobSubmissionClient(f"http://{head.started.dashboard_url}")
    twice = "import shoal; shoal.init(); shoal.shutdown(); shoal.init(); exit(3)"
    info = finish(http, job := http.submit_job(entrypoint=f"python -c '{twice}'"))
    row = state.get_job(job, head.address)
    assert (row.type, row.job_id, row.driver_exit_code) == ("SUBMISSION", info.job_id, 3)
    for jobs in (http.list_jobs(), state.list_jobs(head.address, detail=True)):
        [second] = [each for each in jobs if each.metadata == {"job_submission_id": job}]
        assert (second.type, second.submission_id) == ("DRIVER", None)


def test_a_stopped_job_s_tasks_are_all_kept(client, head):
    source = (
        "import shoal, time; f = shoal.remote(lambda: 1 / 0); shoal.wait([f.remote()]); "
        "refs = [f.options(num_cpus=99).remote() for _ in range(3000)]; "
        "print('waiting'); time.sleep(600)"
    )
    job = client.submit_job(entrypoint=f'python -c "{source}"')
    eventually(lambda: "waiting" in client.get_job_logs(job))
    client.stop_job(job)
    failed = [("job_id", "=", finish(client, job).job_id), ("state", "=", "FAILED")]
    eventually(lambda: len(state.list_tasks(head.address, failed, 5000)) == 3001)
    (row,) = state.list_tasks(
        head.address, [*failed, ("error_type", "!=", "OWNER_DIED")], detail=True
    )
    assert "ZeroDivisionError" in row.error_message


def test_output_that_is_no_longer_kept_is_marked(client):
    job = client.submit_job(entrypoint="head -c 17M /dev/zero; echo the end")
    finish(client, job)
    text = client.get_job_logs(job)
    assert "bytes are no longer kept]" in text[:100] and text.endswith("the end\n")


def test_an_id_with_odd_characters_is_taken_once_and_can_be_deleted(client):
    job = client.submit_job(entrypoint="exit 3", submission_id='a/b?<é> "%41"')
    with pytest.raises(RuntimeError, match="already exists"):
        client.submit_job(entrypoint="true", submission_id=job)
    assert finish(client, job).driver_exit_code == 3
    assert client.delete_job(job)
    with pytest.raises(RuntimeError, match="no job"):
        client.get_job_status(job)
    with pytest.raises(RuntimeError):
        tail(client, job)


def test_a_job_holds_its_resources_until_it_is_stopped(client):
    first = client.submit_job(entrypoint="sleep 600", entrypoint_resources={"disk": 1})
    eventually(lambda: client.get_job_status(first) == JobStatus.RUNNING)
    second = client.submit_job(
        entrypoint="printf '\\303'; printf '\\251'", entrypoint_resources={"disk": 1}
    )
    assert client.get_job_status(second) == JobStatus.PENDING
    with pytest.raises(RuntimeError, match="has not ended"):
        client.delete_job(first)
    assert client.stop_job(first)
    assert tail(client, second) == "é"
    assert client.get_job_status(first) == JobStatus.STOPPED


def test_an_environment_that_cannot_be_set_up_fails_the_job(client):
    job = client.submit_job(entrypoint="true", runtime_env={"working_dir": "package://gone.zip"})
    info = finish(client, job)
    assert info.status == JobStatus.FAILED and "gone.zip" in info.message


def test_bad_options_are_refused_before_anything_is_sent(client):
    for options in ({"entrypoint_num_cpus": -1}, {"metadata": {"a": 1}}, {"entrypoint": ["ls"]}):
        with pytest.raises((TypeError, ValueError)):
            client.submit_job(**{"entrypoint": "true", **options})


def test_a_wrong_token_and_a_closed_port_are_named(address, monkeypatch):
    monkeypatch.setenv("SHOAL_TOKEN", "guess")
    with pytest.raises(AuthenticationError, match="SHOAL_TOKEN"):
        JobSubmissionClient(address)
    scheme, _, target = address.partition("://")
    proxy = Proxy(target)
    proxy.close()
    with pytest.raises(ConnectionError, match="Cannot reach"):
        JobSubmissionClient(f"{scheme}://{proxy.address}")


def test_following_goes_on_across_a_restart_of_the_gateway(client, head, tmp_path):
    job = client.submit_job(
        entrypoint=f"printf 'one\\n\\303'; until [ -e {tmp_path}/go ]; do sleep 0.02; done; "
        "printf '\\251two\\n'"
    )

    def on_text(text):
        if text == "one\n":
            children = psutil.Process(head.pid).children()
            next(each for each in children if each.name() == "shoal-gateway").kill()
            (tmp_path / "go").touch()

    assert tail(client, job, on_text) == "one\nétwo\n"


def test_any_of_a_cluster_s_addresses_leads_to_its_jobs(head):
    grpc_address = f"shoal://{head.started.client_address}"
    assert find_address(None) == find_address(head.address) == grpc_address
    assert find_address(head.started.client_address) == grpc_address
    assert find_address("127.0.0.2:6379") == "shoal://127.0.0.2:10001"
    assert find_address("127.0.0.2:8265") == "http://127.0.0.2:8265"
    with pytest.raises(ValueError, match="must start with"):
        find_address("ftp://127.0.0.2")
