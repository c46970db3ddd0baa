"""Ray's /api/v0 routes, and the route for the `shoal` command."""

import http.client
from urllib.parse import urlencode

import pytest
from msgspec import msgpack

import shoal
from shoal.client.spelling import HTTP_PATH
from shoal.util import state
from shoal.util.state.client import RESOURCES
from steering import eventually


@shoal.remote(num_cpus=0, runtime_env={"env_vars": {"MODE": "test"}})
class Talker:
    def say(self, text):
        print(text)


@pytest.fixture(scope="module")
def talker(nodes):
    nodes.connect()
    talker = Talker.remote()
    shoal.get([talker.say.remote(f"\x1b[1mline {number}") for number in range(3)])
    return talker


def v0(web, path, **query):
    answer = web("GET", f"/api/v0/{path}?{urlencode(query, doseq=True)}").json()
    assert answer["result"] is True
    return answer["data"]["result"]


@pytest.mark.parametrize("resource", RESOURCES)
def test_each_resource_is_listed_behind_the_token(web, talker, resource):
    answer = v0(web, resource, detail=True, exclude_driver=True, timeout=24)
    assert answer["total"] == answer["num_after_truncation"] == len(answer["result"])
    assert answer["result"] or resource == "placement_groups"
    assert not answer["partial_failure_warning"]
    assert web("GET", f"/api/v0/{resource}", headers={}).status == 401


def test_filters_limits_and_summaries(web, talker):
    by_name = {"filter_keys": "name", "filter_predicates": "=", "filter_values": "Talker.say"}
    answer = v0(web, "tasks", limit=1, **by_name)
    assert (len(answer["result"]), answer["num_filtered"]) == (1, 3)
    assert "error_message" not in answer["result"][0]
    task = v0(web, "tasks", detail=True, **by_name)["result"][0]
    assert task["parent_task_id"] == "" and type(task["end_time_ms"]) is int
    summary = v0(web, "tasks/summarize")["result"]["node_id_to_summary"]
    assert summary == state.summarize_tasks()
    spans = web("GET", "/api/v0/tasks/timeline").json()
    assert [span["name"] for span in spans] == ["Talker.say"] * 3


@pytest.mark.parametrize(
    ("query", "problem"),
    [
        ("tasks?limit=many", "limit must be"),
        ("tasks?limit=10001", "limit must be"),
        ("tasks?timeout=nan", "timeout must be"),
        ("tasks?detail=maybe", "true or false"),
        ("tasks?filter_keys=state", "Each filter needs"),
        ("tasks?filter_keys=colour&filter_predicates=%3D&filter_values=red", "'colour'"),
        ("tasks/summarize?summary_by=lineage", "summary_by"),
        ("logs?node_id=nowhere", "not in this cluster"),
        ("logs/file?filename=../../etc/passwd", "No log file matches"),
        ("logs/file?submission_id=none", "No job was submitted"),
    ],
)
def test_a_bad_query_is_told_why(web, query, problem):
    reply = web("GET", f"/api/v0/{query}")
    assert reply.status == 400 and problem in reply.text


def test_logs_are_listed_read_and_followed(web, talker):
    which = f"actor_id={talker._actor_id.hex()}&filter_ansi_code=True"
    assert v0(web, "logs", glob="worker-*.out")["worker_out"]
    assert web("GET", f"/api/v0/logs/file?{which}&lines=2").text == "line 1\nline 2\n"
    connection = http.client.HTTPConnection(web.address, timeout=60)
    try:
        connection.request("GET", f"/api/v0/logs/stream?{which}&lines=1", None, web.bearer)
        response = connection.getresponse()
        assert response.readline() == b"line 2\n"
        talker.say.remote("later")
        assert response.readline() == b"later\n"
    finally:
        connection.close()
    job = web.submit("echo done")
    assert web("GET", f"/api/v0/logs/stream?submission_id={job}").text == "done\n"


def test_runtime_environments_are_listed_with_their_workers_and_failures(talker, tmp_path):
    broken = {"working_dir": f"file://{tmp_path}/missing.zip"}
    shoal.wait([shoal.remote(runtime_env=broken)(lambda: None).remote()])
    failed, working = eventually(lambda: state.list_runtime_envs(detail=True))
    assert (failed.runtime_env, failed.success) == (broken, False)
    assert "missing.zip" in failed.error and failed.creation_time_ms > 0
    assert (working.runtime_env, working.ref_cnt) == ({"env_vars": {"MODE": "test"}}, 1)
    assert len(state.list_runtime_envs(filters=[("success", "=", True)])) == 1


def test_requests_to_the_head_need_the_token_and_are_checked(web):
    asking = msgpack.encode(["ListSessions", {}])
    assert web("POST", HTTP_PATH, asking, headers={}).status == 401
    for body, problem in [
        (b"\xc1", "not a request"),
        (msgpack.encode(["Nothing", {}]), "no request Nothing"),
        (msgpack.encode(["KillActor", {}]), "not a request"),
        (msgpack.encode(["ListActors", {"id": 7}]), "not a request"),
    ]:
        reply = web("POST", HTTP_PATH, body)
        assert reply.status == 400 and problem in reply.text
