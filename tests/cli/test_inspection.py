"""list, get, summary, memory, explain and logs."""

import gc
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

import shoal
from shoal.cli import main
from shoal.cli.logs import for_terminal
from steering import eventually

ODD = '<b>"x"\n\x1b[2J\u202e'
SHOWN = r'<b>"x"\n\x1b[2J\u202e'


def run(*arguments, status=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False, color=True)
    assert result.exit_code == status, result.output
    return result.output


def run_json(*arguments):
    return json.loads(run(*arguments, "--json"))


@shoal.remote
class Talker:
    def say(self, text):
        print(text)


def test_names_and_errors_stay_text(local):
    @shoal.remote(name=ODD)
    def fail():
        raise ValueError(ODD)

    with pytest.raises(ValueError):
        shoal.get(ref := fail.remote())
    stuck = fail.options(num_cpus=99).remote()
    eventually(lambda: SHOWN in run("explain"))
    pages = [
        run("list", "tasks"),
        run("list", "tasks", "--detail"),
        run("get", "task", ref.hex()),
        run("summary", "objects"),
        run("memory"),
    ]
    for page in pages:
        assert SHOWN in page
    for page in [*pages, run("explain"), run("explain", stuck.hex())]:
        assert page.replace("\n", "").isprintable()
    assert len(run("list", "tasks", "-f", f"name={ODD}").splitlines()) == 3
    assert run_json("get", "tasks", ref.hex())[0]["name"] == ODD
    assert '"CPU": 99' in run_json("explain", stuck.hex())["reason"]
    shoal.cancel(stuck)
    eventually(lambda: run("explain") == "Nothing is waiting.\n")


@pytest.mark.parametrize(
    "resource", ["tasks", "actors", "objects", "nodes", "placement-groups", "workers", "jobs"]
)
def test_each_resource_can_be_listed_and_got(local, resource):
    gc.collect()  # or an earlier case's objects might go while this one looks at them
    actor, group = Talker.remote(), shoal.util.placement_group([{"CPU": 0.1}])
    refs = [actor.__ray_ready__.remote(), group.ready(), shoal.put(bytes(2**20))]
    shoal.get(refs)
    field = resource.replace("-", "_")[:-1] + "_id"
    some_id = run_json("list", resource)[0][field]
    table = run("list", resource).splitlines()
    short = table[1].split()[0]
    assert len(short) <= 12 and (resource == "jobs" or max(map(len, table)) <= 120)
    for text in (some_id, short, short.upper()):
        assert f"{field}: {some_id}" in run("get", resource, text)
    assert run_json("list", resource, "-f", f"{field}={short}")[0][field] == some_id
    assert run_json("list", resource, "--detail", "-f", f"{field}={some_id}")[0][field] == some_id
    assert "has the id" in run("get", resource, "nonsense", status=1)


def test_summaries_take_filters(local):
    work = shoal.remote(lambda: None).options(name="counted")
    shoal.get([work.remote() for _ in range(3)])
    assert "3 FINISHED" in run("summary", "tasks", "-f", "name=counted")
    assert run_json("summary", "tasks", "-f", "name=counted")["total_tasks"] == 3
    assert "More than 2 match" in run("list", "tasks", "--limit", "2")
    assert run_json("memory", "--stats-only")["store"]["capacity_bytes"] == 200 * 2**20


def test_mistakes_are_named(local):
    assert "FIELD=VALUE" in run("list", "tasks", "-f", "state", status=2)
    assert "'colour'" in run("list", "tasks", "-f", "colour=red", status=1)
    assert "'nodes'" in run("summary", "nodes", status=2)
    assert "has the id or name" in run("explain", "xyz", status=1)
    assert "Name one log" in run("logs", "--pid", "1", "--actor", "ab", status=1)
    assert "No node has" in run("logs", "--node", "elsewhere", status=1)


def test_another_process_can_follow_an_actor_s_log(local):
    actor = Talker.remote()
    shoal.get(actor.say.remote("first"))
    address = shoal.get_runtime_context().gcs_address
    arguments = ["logs", "--address", address, "--actor", actor._actor_id.hex(), "--follow"]
    with subprocess.Popen([sys.executable, "-m", "shoal.cli", *arguments], stdout=-1) as follower:
        try:
            assert follower.stdout.readline() == b"first\n"
            actor.say.remote("second")
            assert follower.stdout.readline() == b"second\n"
        finally:
            follower.kill()
    (name,) = [name for name in run_json("logs") if name.endswith(".out")]
    assert run("logs", name, "--tail", "1") == "second\n"


def test_a_log_keeps_its_colours_on_a_terminal_and_no_other_escape():
    assert for_terminal("\x1b[31mred\t\x1b]0;title\x07\n") == "\x1b[31mred\t\\x1b]0;title\\x07\n"


def test_the_client_s_port_is_enough(cluster, monkeypatch):
    head = cluster.add_node(client_port=0).started
    cluster.connect()
    shoal.get(shoal.remote(lambda: print("printed")).options(name="earlier").remote())
    shoal.shutdown()
    address = f"shoal://{head.client_address}"
    (task,) = run_json("list", "tasks", "--address", address)
    assert (task["name"], task["state"]) == ("earlier", "FINISHED")
    monkeypatch.setenv("SHOAL_ADDRESS", address)
    assert run("logs", "--task", task["task_id"]) == "printed\n"
    assert "Plasma memory usage 0 MiB" in run("memory")
    assert not shoal.is_initialized()


def test_nodes_are_shown_and_drained_through_the_client_s_port(cluster, monkeypatch):
    head, other = cluster.add_node(client_port=0), cluster.add_node()
    cluster.connect()
    shoal.shutdown()
    monkeypatch.setenv("SHOAL_ADDRESS", f"shoal://{head.started.client_address}")
    assert f" {other.node_id[:8]} " in run("status")
    drained = run_json("drain", other.node_id[:8])
    assert (drained["node_id"], drained["state"]) == (other.node_id, "dead")
    assert "drained" in drained["death_reason"]
    assert [node["state"] for node in run_json("status")["nodes"]] == ["alive", "dead"]
    assert run("drain", head.node_id) == f"Node {head.node_id} is draining.\n"
    eventually(lambda: not head.any_processes_alive())
