"""`shoal time`, against a cluster."""

import time

import numpy as np
import pytest

import shoal
from commands import run, run_json
from shoal.util.state import StateClient
from shoal.util.state.tasks import task_records


class SlowToLoad:
    def __init__(self):
        self.padding = bytes(200_000)

    def __setstate__(self, _state):
        time.sleep(0.2)


def test_a_job_s_path_has_its_waits_for_resources_arguments_and_fetches(local):
    @shoal.remote(num_cpus=4)
    def make():
        time.sleep(0.3)
        return SlowToLoad()

    @shoal.remote
    class Sink:
        async def take(self, *values):
            pass

    @shoal.remote
    def use(*values):
        pass

    sink = Sink.remote()
    shoal.get(sink.__ray_ready__.remote())
    first, second = make.remote(), make.options(name="make\x1b[2J").remote()
    shoal.get(sink.take.remote(use.remote(first, second), first))
    report = run_json("time")
    split = {each["name"]: each["seconds"] for each in report["by_name"]}
    assert max(split["make"]["resources"], split["make\x1b[2J"]["resources"]) > 0.25
    assert split["use"]["arguments"] > 0.55
    assert split["use"]["fetching"] >= 0.4 and split["Sink.take"]["fetching"] >= 0.2
    steps = [(step["name"], step["phase"]) for step in report["critical_path"]["steps"]]
    assert steps.index(("use", "fetching")) < steps.index(("Sink.take", "fetching"))
    assert any(
        name.startswith("make") for name, _ in steps[: steps.index(("use", "fetching"))] if name
    )
    assert sum(report["critical_path"]["seconds"].values()) == pytest.approx(report["duration_s"])
    assert sum(node["attempts"] for node in report["nodes"]) == 5

    text = run("time", shoal.get_runtime_context().get_job_id())
    assert "fetching arguments" in text and "Timeline from 0 to" in text
    assert "make\\x1b[2J" in text and "\x1b" not in text


def test_an_unknown_job_is_named(local):
    assert "No job has the id or name 'nothing'" in run("time", "nothing", status=1)


def test_a_copy_from_another_node_counts_as_fetching(cluster):
    source = cluster.add_node(num_cpus=0)
    cluster.add_node(num_cpus=1)
    shoal.init(cluster.address)
    data = shoal.put(np.zeros(64 * 2**20, "u1"))
    assert shoal.get_runtime_context().get_node_id() == source.node_id
    shoal.get(shoal.remote(lambda _: None).remote(data))
    (record,) = task_records(StateClient.find().source(), [], 10)
    assert run_json("time")["seconds"]["fetching"] >= 0.99 * record.delays.pull_s > 0
