"""`shoal start`, `status` and `stop`."""

import json
import os
import re
import signal
import socket
import subprocess
import sys

import psutil
import pytest

import shoal
from steering import PATIENCE_S, eventually, is_alive


def run(*args, ok=True, **env):
    command = [sys.executable, "-m", "shoal.cli", *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **env})
    assert (done.returncode == 0) == ok, done.stderr
    return done.stdout if ok else done.stderr


def pid_in(output):
    return int(re.search(r"pid (\d+)", output)[1])


@pytest.fixture
def head_flags(disconnected, tmp_path):
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    yield [
        "start", "--head", "--node-ip-address=127.0.0.1", "--client-port=0", "--dashboard-port=0",
        f"--temp-dir={tmp_path}", "--num-cpus=0.5", "--port", port,
    ]  # fmt: skip
    shoal.shutdown()
    run("stop")


def test_nodes_start_show_their_demand_and_stop(head_flags, cluster):
    bystander = cluster.add_node()
    address = f"localhost:{head_flags[-1]}"
    pids = [pid_in(run(*head_flags))]
    pids.append(pid_in(run("start", "--address", address, "--num-cpus=1", "--labels=zone=b")))
    shoal.init()
    assert shoal.cluster_resources()["CPU"] == 1.5
    assert shoal.nodes()[1]["Labels"]["zone"] == "b"
    train = shoal.remote(num_gpus=1)(lambda: 1)
    refs = [train.remote() for _ in range(50)]
    eventually(lambda: " {'CPU': 1.0, 'GPU': 1.0}: 50 " in run("status"))
    assert [node["state"] for node in json.loads(run("status", "--json"))["nodes"]] == ["alive"] * 2
    del refs
    shoal.shutdown()

    pids += [child.pid for pid in pids for child in psutil.Process(pid).children(recursive=True)]
    assert run("stop") == "Stopped 2 nodes.\n"
    eventually(lambda: not any(map(is_alive, pids)))
    assert bystander.any_processes_alive()


def test_a_killed_head_comes_back_with_its_state_and_a_stopped_one_without(head_flags):
    pid = pid_in(run(*head_flags))
    shoal.init(namespace="n")
    assert shoal.util.placement_group([{"CPU": 0.5}], name="g", lifetime="detached").wait()
    shoal.shutdown()
    family = [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, family)))

    run(*head_flags)
    shoal.init(namespace="n")
    assert shoal.util.get_placement_group("g").wait(PATIENCE_S)
    shoal.shutdown()
    run("stop")
    run(*head_flags)
    shoal.init(namespace="n")
    assert shoal.util.placement_group_table() == {}


def test_mistakes_are_named(head_flags):
    address = f"127.0.0.1:{head_flags[-1]}"
    assert "--head or --address" in run("start", ok=False)
    assert "not JSON" in run(*head_flags, "--resources", "{a:1}", ok=False)
    assert "Cannot reach" in run("start", "--address", address, ok=False)
    assert "No Shoal cluster" in run("status", ok=False)
    run(*head_flags)
    assert "already in use" in run(*head_flags, ok=False)
    assert "refused the token" in run("start", "--address", address, ok=False, SHOAL_TOKEN="wrong")
    assert "No live node has" in run("drain", "nobody", ok=False)
    assert "alive" in run("status", "--address", address, SHOAL_TOKEN=run("token").strip())
