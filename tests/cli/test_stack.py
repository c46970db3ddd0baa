"""`shoal stack` and `shoal profile`, on a node where py-spy may read workers and one where not."""

import asyncio
import ctypes
import os
import re
import signal
import time
from xml.etree import ElementTree

import pytest

import shoal
from commands import run, run_json
from programs import run_script
from shoal.cluster_utils import Cluster
from steering import eventually

ODD = '<b a="&">;\x1b[2J\u202eé'
SHOWN = '<b a="&">;\\x1b[2J\\u202eé'
NAMES = [name for name in ("co_name", "co_qualname") if hasattr(eventually.__code__, name)]
NODES = ["open", "strict"]


@pytest.fixture(scope="module", autouse=True)
def nodes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("refusing")
    (record := folder / "py_spy-9.dist-info/RECORD").parent.mkdir()
    record.write_text("py-spy,,\n")
    (folder / "py-spy").write_text("#!/bin/sh\necho Permission Denied >&2; exit 1\n")
    (folder / "py-spy").chmod(0o755)
    nodes = Cluster()
    nodes.add_node(num_cpus=2, node_name="open", resources={"open": 9}, client_port=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        nodes.add_node(num_cpus=2, node_name="strict", resources={"strict": 9})
    shoal.init(nodes.address)
    yield nodes
    shoal.shutdown()
    nodes.shutdown()


@shoal.remote
def hold_the_gil(log):
    log.add(os.getpid())
    ctypes.PyDLL(None).sleep(600)


@shoal.remote
def wait_oddly(log, gate):
    def inner():
        log.add()
        gate.wait()

    inner.__code__ = inner.__code__.replace(**dict.fromkeys(NAMES, ODD))
    inner()


def calls_in(processes):
    return [thread for each in processes for thread in each["threads"] if thread["task_id"]]


def boxes(box):
    yield box
    for child in box["children"]:
        yield from boxes(child)


@pytest.mark.parametrize(("node", "reader"), [("open", "py-spy"), ("strict", "faulthandler")])
def test_a_worker_that_holds_its_gil_shows_its_line_and_goes_on(node, reader, log):
    ref = hold_the_gil.options(resources={node: 1}).remote(log)
    (pid,) = log.wait_for(1)
    for _ in range(2):
        (process,) = [each for each in run_json("stack", node) if each["pid"] == int(pid)]
        (thread,) = process["threads"]
        assert (process["read_by"], thread["task_id"]) == (reader, ref.hex())
        assert thread["frames"][0]["function"] == "hold_the_gil"
        assert "ctypes.PyDLL(None).sleep(600)" in [frame["code"] for frame in thread["frames"]]
    profile = run_json("profile", "--worker", process["worker_id"], "--duration", "1")
    assert profile["hottest"][0]["line"]["function"] == "hold_the_gil"
    assert not shoal.wait([ref], timeout=0)[0]
    shoal.cancel(ref, force=True)


@pytest.mark.parametrize(("node", "shown"), [("open", "libc.so"), ("strict", "no native frames")])
def test_native_frames_are_added_or_their_lack_explained(node, shown, log):
    @shoal.remote(resources={node: 1})
    def rest():
        log.add()
        ctypes.CDLL(None).sleep(600)

    ref = rest.remote()
    log.wait_for(1)
    eventually(lambda: shown in run("stack", ref.hex(), "--native"))
    shoal.cancel(ref, force=True)


def test_a_call_that_has_outlived_its_caller_leads_to_its_actor(log, gate):
    @shoal.remote(num_cpus=0)
    class Waiting:
        def wait(self):
            log.add()
            gate.wait()

        def call(self, other):
            return other.wait.remote().hex()

    caller, callee = Waiting.remote(), Waiting.remote()
    call = shoal.get(caller.call.remote(callee))
    log.wait_for(1)
    shoal.kill(caller)
    eventually(lambda: run_json("list", "tasks", "-f", "error_type=OWNER_DIED"))
    assert [each["task_id"] for each in calls_in(run_json("stack", call))] == [call]
    shoal.kill(callee)
    assert re.fullmatch(r"Error: Actor \w{8}-\d+ is dead: .*\n", run("stack", call, status=1))


def test_a_stopped_worker_that_nothing_may_read_says_so(log, gate):
    ref = wait_oddly.options(resources={"strict": 1}).remote(log, gate)
    log.wait_for(1)
    (process,) = run_json("stack", ref.hex())
    os.kill(process["pid"], signal.SIGSTOP)
    try:
        text = run("stack", process["worker_id"])
    finally:
        os.kill(process["pid"], signal.SIGCONT)
    assert "py-spy may not read it" in text and "it is stopped" in text


@pytest.mark.parametrize("node", NODES)
def test_names_stay_text_in_stacks_and_flame_graphs(node, log, gate, tmp_path):
    ref = wait_oddly.options(name=ODD, resources={node: 1}).remote(log, gate)
    log.wait_for(1)
    graph = tmp_path / "graph.svg"
    for text in (run("stack", ODD), run("profile", ref.hex(), "-d", "1", "-o", str(graph))):
        assert text.replace("\n", "").isprintable()
    assert f"runs {SHOWN}, for " in run("stack", "--task", ref.hex())
    elements = list(ElementTree.parse(graph).iter())
    assert {each.tag.partition("}")[2] for each in elements} == {
        "svg",
        "rect",
        "text",
        "g",
        "title",
    }
    assert any((each.text or "").startswith(f"{SHOWN} (test_stack.py:") for each in elements)


@pytest.mark.parametrize("node", NODES)
def test_a_profile_tells_work_from_waiting(node, log, gate):
    @shoal.remote(resources={node: 1}, max_concurrency=2)
    class Mixed:
        def compute(self):
            log.add()
            while True:
                pass

        def rest(self):
            log.add()
            time.sleep(600)

    actor = Mixed.options(name=f"mixed-{node}").remote()
    actor.compute.remote(), actor.rest.remote()
    log.wait_for(2)

    def methods(*flags):
        root = run_json("profile", f"mixed-{node}", "-d", "1", *flags)["root"]
        assert all(sum(c["samples"] for c in b["children"]) <= b["samples"] for b in boxes(root))
        (process,) = root["children"]
        return {each["name"].rpartition(".")[2] for each in process["children"]}

    try:
        assert methods() == {"compute", "rest"}
        assert methods("--cpu") == {"compute"}
    finally:
        shoal.kill(actor)


def test_coroutines_are_shown_where_they_wait_through_the_gateway(nodes, log, tmp_path):
    @shoal.remote
    class Server:
        async def serve(self):
            log.add()
            await self.pause()

        async def pause(self):
            await asyncio.sleep(600)

    server = Server.remote()
    refs = [server.serve.remote() for _ in range(3)]
    log.wait_for(3)
    (thread,) = eventually(lambda: calls_in(run_json("stack", refs[1].hex())))
    assert thread["is_coroutine"] and thread["task_id"] == refs[1].hex()
    assert [frame["function"] for frame in thread["frames"]] == ["serve", "pause", "sleep"]
    head = nodes.head_node.started
    output, _ = run_script(
        tmp_path,
        "from shoal.cli import main; main()",
        *("stack", "Server", "--address", f"shoal://{head.client_address}"),
        env={**os.environ, "SHOAL_TOKEN": head.token},
    )
    assert "(and 2 more here)" in output and "await asyncio.sleep(600)" in output
    shoal.kill(server)


def test_a_job_has_its_driver_and_internals_are_there_on_request():
    job = shoal.get_runtime_context().get_job_id()
    driver, *_ = run_json("stack", "--job", job)
    assert (driver["title"], driver["pid"]) == (f"Driver of job {job}", os.getpid())
    assert "shoal-io" not in [thread["name"] for thread in driver["threads"]]
    driver, *_ = run_json("stack", job, "--internals")
    assert "shoal-io" in [thread["name"] for thread in driver["threads"]]


def test_what_has_no_stack_says_why():
    waiting = hold_the_gil.options(num_cpus=99).remote(None)
    assert "it is PENDING_NODE_ASSIGNMENT" in run("stack", waiting.hex(), status=1)
    shoal.cancel(waiting)
    assert "is known as 'nothing'" in run("profile", "nothing", status=1)
    assert "No actor is known as 'open'" in run("stack", "--actor", "open", status=1)
    assert "Name one" in run("stack", "open", "--node", "open", status=2)
    assert "no folder" in run("profile", "-o", "/nowhere/graph.svg", status=2)
