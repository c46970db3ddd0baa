import asyncio
import http.client
import os
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import aiohttp
import pytest

from archives import zipped
from shoal.head.packages import ABANDONED_S
from shoal.model.settings import MAX_PACKAGE_BYTES, MIB
from steering import eventually


def ended(web, submission_id):
    def job_if_ended():
        job = web("GET", f"/api/jobs/{quote(submission_id, safe='')}").json()
        return job["end_time"] and job

    return eventually(job_if_ended)


def test_a_filter_that_could_never_match_is_a_bad_request(web):
    for path in ("/ui/tasks?state=FAIL", "/ui/summary/actors?state=FAIL"):
        reply = web("GET", path)
        assert reply.status == 400 and "no such state" in reply.text


def test_a_job_runs_in_the_package_that_was_uploaded_for_it(web):
    program = "import shoal; print(shoal.get(shoal.remote(lambda: open('a').read()).remote()))"
    package = "/api/packages/gcs/_ray_pkg_1.zip"
    assert web("GET", package).status == 404
    assert web("PUT", package, zipped({"main.py": program, "a": "content"})).status == 200
    assert web("GET", package).status == 200
    env = {"working_dir": "gcs://_ray_pkg_1.zip"}
    name = web.submit("python main.py", runtime_env=env, metadata={"a": "b"}, entrypoint_num_cpus=1)
    job = ended(web, name)
    assert web("GET", f"/api/jobs/{name}/logs").json() == {"logs": "content\n"}
    assert (job["status"], job["driver_exit_code"]) == ("SUCCEEDED", 0)
    assert (job["runtime_env"], job["metadata"]) == (env, {"a": "b"})
    assert web("GET", f"/api/jobs/{job['driver_info']['id']}").json() == job
    assert [each for each in web("GET", "/api/jobs/").json() if each["job_id"]] == [job]


def test_an_uploaded_archive_cannot_write_outside_its_folder(web, tmp_path):
    web("PUT", "/api/packages/gcs/bad.zip", zipped({f"{'../' * 20}{tmp_path}/out": ""}))
    job = ended(web, web.submit("true", runtime_env={"working_dir": "gcs://bad.zip"}))
    assert job["status"] == "FAILED"
    assert "outside" in job["message"]
    assert not (tmp_path / "out").exists()


def test_a_wheel_is_asked_for_again_since_it_may_have_been_rebuilt(web):
    wheel = "/api/packages/gcs/gadget-1.0-py3-none-any.whl"
    assert web("PUT", wheel, zipped({"gadget.py": ""})).status == 200
    assert web("GET", wheel).status == 404


def test_a_package_of_unknown_length_is_taken(web):
    package, content = "/api/packages/gcs/streamed.zip", zipped({"a": os.urandom(3 * MIB).hex()})
    assert web("PUT", package, iter([content[:100], content[100:]])).status == 200
    name = web.submit("wc -c <a", runtime_env={"working_dir": "gcs://streamed.zip"})
    assert ended(web, name)["status"] == "SUCCEEDED"
    assert web("GET", f"/api/jobs/{name}/logs").json() == {"logs": f"{6 * MIB}\n"}


def test_an_upload_reaches_the_head_s_disk_as_it_comes_and_leaves_it_if_it_breaks_off(web, nodes):
    def files():
        return set(Path(nodes.head_node.started.session_dir).glob("journal/journal-files/*"))

    before, package = files(), "/api/packages/gcs/broken.zip"
    with closing(http.client.HTTPConnection(web.address)) as connection:
        headers = {**web.bearer, "Content-Length": str(10 * MIB)}
        connection.request("PUT", package, bytes(5 * MIB), headers)
        eventually(lambda: len(files() - before) == 2)
    eventually(lambda: files() == before, ABANDONED_S / 2)
    assert web("GET", package).status == 404


def test_a_package_with_a_bad_name_or_size_is_refused(web):
    assert web("PUT", "/api/packages/gcs/..%2Fa.zip", b"x").status == 400
    headers = {**web.bearer, "Content-Length": str(MAX_PACKAGE_BYTES + 1)}
    assert "500 MiB" in web("PUT", "/api/packages/gcs/a.zip", None, headers).text


def test_a_submission_over_the_limit_is_refused(web):
    reply = web("POST", "/api/jobs/", {"entrypoint": "true", "metadata": {"a": "x" * 2**22}})
    assert (reply.status, str(2**22) in reply.text) == (413, True)


def test_a_job_is_stopped_before_it_can_be_deleted(web):
    name = web.submit("sleep 1000", submission_id="a/b {c}?%2F")
    path = f"/api/jobs/{quote(name, safe='')}"
    again = web("POST", "/api/jobs/", {"entrypoint": "true", "job_id": name})
    assert (again.status, "already exists" in again.text) == (400, True)
    assert web("DELETE", path).status == 409
    assert web("POST", f"{path}/stop").json() == {"stopped": True}
    assert ended(web, name)["status"] == "STOPPED"
    assert web("DELETE", path).json() == {"deleted": True}
    assert web("GET", path).status == 404


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (b"{", "not a request"),
        pytest.param(b'{"runtime_env": {"pip": ' + b"[" * 100_000, "not a request", id="deep"),
        ({"entrypoint": "true", "runtime_env": {"uv": {"packages": __file__}}}, "cannot read"),
        (b'{"entrypoint": "true", "metadata": {}, "metadata": {}}', "'metadata' appears twice"),
        ('{"entrypoint": "true", "colour": 1}'.encode("utf-16"), "colour"),
        ({}, "entrypoint"),
        ({"entrypoint": 3}, "entrypoint"),
        ({"entrypoint": "true", "colour": 1}, "colour"),
        ({"entrypoint": "true", "entrypoint_num_cpus": -1}, "num_cpus"),
        ({"entrypoint": "true", "runtime_env": {"conda": "a.yml"}}, "conda"),
    ],
)
def test_a_bad_submission_is_refused_by_name(web, body, named):
    reply = web("POST", "/api/jobs/", body)
    assert (reply.status, named in reply.text) == (400, True), reply.text


def test_output_is_followed_over_a_websocket_in_whole_characters(web, gate, tmp_path):
    wait = f"until [ -e {tmp_path}/gate ]; do sleep 0.02; done"
    name = web.submit(f"printf 'a\\303'; {wait}; printf '\\251'")

    async def follow():
        url = f"http://{web.address}/api/jobs/{name}/logs/tail"
        async with (
            aiohttp.ClientSession(headers=web.bearer) as http,
            http.ws_connect(url) as socket,
        ):
            texts = []
            async for message in socket:
                texts.append(message.data)
                gate.open()
            return texts, socket.close_code

    assert asyncio.run(follow()) == (["a", "é"], aiohttp.WSCloseCode.OK)
