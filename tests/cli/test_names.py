"""Short ids, names and submission ids, and Ray's spellings."""

import json
import os
import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner

import shoal
from shoal.cli import main
from shoal.cli.tables import fitted
from shoal.cluster_utils import Cluster
from shoal.job_submission import JobSubmissionClient
from shoal.model import short_ids
from shoal.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from steering import eventually

PROGRAM = "import shoal; shoal.get(shoal.remote(lambda: 1).options(name='inner').remote())"


def run(*arguments, status=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def run_json(*arguments):
    return json.loads(run(*arguments, "--json"))


def short(ref):
    return short_ids.of_object(ref.binary())


@shoal.remote(num_cpus=0)
class Talker:
    def say(self, text):
        print(text)


@pytest.fixture(scope="module")
def nodes():
    shoal.shutdown()
    nodes = Cluster()
    nodes.add_node(num_cpus=2, client_port=0, include_dashboard=True, node_name="first")
    shoal.init(nodes.address, log_to_driver=False)
    yield nodes
    shoal.shutdown()
    nodes.shutdown()


@pytest.fixture(scope="module")
def job(nodes):
    client = JobSubmissionClient(f"shoal://{nodes.head_node.started.client_address}")
    client.submit_job(entrypoint=f'echo one; python -c "{PROGRAM}"; echo two', submission_id="etl")
    assert run("logs", "job", "--id", "etl", "--follow") == "one\ntwo\n"
    return run_json("get", "job", "etl")


def test_an_actor_is_found_by_its_name_and_by_ray_s_spellings(nodes):
    actor = Talker.options(name="speaker").remote()
    shoal.get(call := actor.say.remote("hello"))
    row = run_json("get", "actor", "speaker")
    assert row["actor_id"] == actor._actor_id.hex()
    for words in (
        ["speaker"], ["actor", "speaker"], ["--actor", "speaker"], ["actor", "-a", "speaker"],
        ["actor", "--id", short(actor._actor_id)], ["task", "--id", short(call), "-a", "0"],
        [short(call)], ["worker", "--pid", str(row["pid"])], ["worker", row["worker_id"][:8]],
        ["cluster", f"*-{row['pid']}.out", "--node-id", row["node_id"][:8]],
    ):  # fmt: skip
        assert run("logs", *words) == "hello\n"
    names = [task["name"] for task in run_json("list", "tasks", "-f", "actor_id=speaker")]
    assert sorted(names) == ["Talker.__init__", "Talker.say"]
    assert run_json("get", "task", short(actor._actor_id))[0]["name"] == "Talker.__init__"
    assert "No actor has the id or name 'mute'" in run("logs", "actor", "mute", status=1)
    assert "No log file matches" in run("logs", "mute", status=1)
    assert "Say which actor" in run("logs", "actor", status=2)


def test_a_name_that_several_have_says_which_it_could_mean(nodes):
    twins = [Talker.options(name="twin", namespace=each).remote() for each in "ab"]
    shoal.get([twin.say.remote("") for twin in twins])
    refusal = run("get", "actor", "twin", status=1)
    assert all(twin._actor_id.hex() in refusal for twin in twins) and "namespace 'b'" in refusal
    assert run_json("get", "actor", "a/twin")["actor_id"] == twins[0]._actor_id.hex()
    shoal.kill(twins[0])
    assert run_json("get", "actor", "twin")["ray_namespace"] == "b"
    assert run_json("get", "actor", "a/twin")["state"] == "DEAD"


def test_each_result_of_a_task_has_a_short_id_of_its_own(nodes):
    refs = shoal.remote(num_returns=2)(lambda: (1, 2)).remote()
    shoal.get(refs)
    assert [run_json("get", "object", short(r))[0]["object_id"] for r in refs] == [
        ref.hex() for ref in refs
    ]


def test_a_short_id_outlasts_the_node_of_its_owner(nodes):
    @shoal.remote(num_cpus=0)
    def parent():
        ref = shoal.remote(lambda: 1 / 0).options(name="child", num_cpus=0).remote()
        shoal.wait([ref])
        return [ref]

    node = nodes.add_node(num_cpus=1)
    there = NodeAffinitySchedulingStrategy(node.node_id, soft=False)
    (child,) = shoal.get(parent.options(scheduling_strategy=there).remote())
    nodes.remove_node(node, allow_graceful=True)
    eventually(lambda: run_json("get", "node", node.node_id[:8])["state"] == "DEAD")
    assert run_json("get", "object", short(child))[0]["object_id"] == child.hex()
    assert run_json("get", "task", short(child))[0]["name"] == "child"


def test_a_submission_id_stands_for_its_driver_and_the_other_way_round(nodes, job):
    assert [task["name"] for task in run_json("list", "tasks", "-f", "job_id=etl")] == ["inner"]
    assert run_json("summary", "tasks", "-f", "job_id=etl")["total_tasks"] == 1
    assert run("logs", job["job_id"], "--tail", "1") == "two\n"
    assert run("logs", "etl", "--tail", "0") == ""
    address = f"shoal://{nodes.head_node.started.client_address}"
    assert run("job", "status", "--address", address, job["job_id"]).startswith("Job etl: SUCC")
    assert "No job has" in run("list", "tasks", "-f", "job_id=elt", status=1)


def test_supervisors_are_hidden_unless_asked_for(job):
    for words in ("list actors", "list tasks", "summary actors", "summary tasks"):
        assert "JobSupervisor" not in run(*words.split())
        assert "JobSupervisor" in run(*words.split(), "--all")
    assert len(run_json("list", "workers", "--all")) == len(run_json("list", "workers")) + 1
    assert len(run_json("list", "actors", "-f", "class_name=JobSupervisor")) == 1


def test_ray_s_formats(nodes):
    rows = run_json("list", "nodes")
    assert json.loads(run("list", "nodes", "--format", "json")) == rows
    assert yaml.safe_load(run("list", "nodes", "--format", "yaml")) == rows
    assert run("list", "nodes", "--format", "table") == run("list", "nodes")
    assert yaml.safe_load(run("get", "nodes", "first", "--format", "yaml"))["is_head_node"]


def test_on_a_terminal_long_texts_are_cut_and_ids_are_not():
    rows = [["SUBMISSION_ID", "STATE", "ENTRYPOINT"], ["s" * 40, "RUNNING", "x" * 500]]
    assert fitted(rows, 100)[1] == ["s" * 40, "RUNNING", "x" * 46 + "..."]
    assert fitted(rows, 20)[1] == ["s" * 40, "RUNNING", "x" * 21 + "..."]
    assert fitted(rows, 600) == rows


def test_a_timeline_is_written_for_one_job(job, tmp_path):
    assert "Wrote 1 spans" in run("timeline", "etl", "-o", str(file := tmp_path / "trace.json"))
    assert json.loads(file.read_text()) == run_json("timeline", job["job_id"])
    assert [span["name"] for span in json.loads(file.read_text())] == ["inner"]


def test_explain_and_stack_take_the_same_names(nodes, job, gate):
    actor = Talker.options(name="sleeper").remote()
    call = actor.__ray_call__.remote(lambda _: gate.wait())
    eventually(lambda: run_json("get", "task", short(call))[0]["state"] == "RUNNING")
    pid = run_json("get", "actor", "sleeper")["pid"]
    for text in ("sleeper", short(call), short(actor._actor_id)):
        assert [each["pid"] for each in run_json("stack", text)] == [pid]
    assert "is running on node first" in run("explain", "sleeper")
    assert run_json("explain", short(call))["id"] == call.hex()
    assert run("explain", "etl").startswith("Job etl: SUCCEEDED.")
    gate.open()


def test_a_job_that_waits_is_explained_as_a_job(nodes):
    client = JobSubmissionClient(f"shoal://{nodes.head_node.started.client_address}")
    client.submit_job(entrypoint="true", submission_id="huge", entrypoint_num_cpus=99)
    text = eventually(lambda: (text := run("explain")).startswith("1 job huge") and text)
    assert "Its entrypoint needs" in text and "JobSupervisor" not in text
    assert "`shoal job stop`" in run("end", "huge", status=1)
    client.stop_job("huge")


def test_one_command_ends_an_actor_or_a_group(nodes):
    actor = Talker.options(name="both", max_restarts=1).remote()
    group = shoal.util.placement_group([{"CPU": 0.1}], name="both")
    shoal.get([actor.say.remote(""), group.ready()])
    assert "placement group 'both'" in run("end", "both", status=1)
    assert run("end", "group", "both") == f"Placement group {short(group.id)} has ended.\n"
    assert shoal.util.placement_group_table(group)["state"] == "REMOVED"

    assert "is restarting" in run("end", "both", "--restart")
    eventually(
        lambda: (
            (row := run_json("get", "actor", "both"))["num_restarts"] == 1
            and row["state"] == "ALIVE"
        )
    )
    assert "none of its max_restarts" in run("end", "both", "--restart", status=1)
    assert run_json("end", short(actor._actor_id))["id"] == actor._actor_id.hex()
    with pytest.raises(shoal.exceptions.ActorDiedError, match="`shoal end` has ended it"):
        shoal.get(actor.say.remote(""))
    assert "had ended already" in run("end", "actor", "both")
    assert "Name one thing" in run("end", "task", "both", status=2)


def outside(nodes, tmp_path, *words, **variables):
    """As from another machine, which knows of no node here."""
    head = nodes.head_node.started
    env = {**os.environ, "SHOAL_RUNTIME_DIR": str(tmp_path), "SHOAL_TOKEN": head.token}
    env |= {"RAY_ADDRESS": f"http://{head.dashboard_url}", **variables}
    command = [sys.executable, "-m", "shoal.cli", *words]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_the_dashboard_s_address_serves_every_command(nodes, job, tmp_path):
    url = f"http://{nodes.head_node.started.dashboard_url}"
    actor = Talker.options(name="far").remote()
    shoal.get(actor.say.remote("heard"))
    for words, expected in {
        "status": "first (head)", "list actors": "far", "get actor far": "name: far",
        "summary tasks": "Talker.say", "memory": "Plasma memory", "logs actor far": "heard",
        "logs etl": "two", "explain far": "is running", "stack far": "pid", "debug": "Nothing",
        "session list": "CLIENT", "timeline --json": "inner", "job list": "etl",
        "token": nodes.head_node.started.token, "end far": "has ended",
    }.items():  # fmt: skip
        assert expected in run(*words.split(), "--address", url)
    assert "first (head)" in outside(nodes, tmp_path, "status")
    assert "needs the cluster's token" in outside(nodes, tmp_path, "status", SHOAL_TOKEN="wrong")


def test_a_program_takes_another_way_to_the_cluster_of_a_dashboard(nodes, tmp_path):
    (script := tmp_path / "program.py").write_text("import ray; print(ray.nodes()[0]['NodeName'])")
    here = os.environ["SHOAL_RUNTIME_DIR"]
    assert outside(nodes, tmp_path, "run", str(script), SHOAL_RUNTIME_DIR=here) == "first\n"
    assert "If that is a tunnel" in outside(nodes, tmp_path, "run", str(script))


def test_an_actor_is_ended_through_the_client_s_port(nodes, tmp_path):
    actor = Talker.options(name="near").remote()
    shoal.get(actor.say.remote(""))
    address = f"shoal://{nodes.head_node.started.client_address}"
    assert "has ended" in outside(nodes, tmp_path, "end", "near", RAY_ADDRESS=address)
    assert run_json("get", "actor", "near")["state"] == "DEAD"
