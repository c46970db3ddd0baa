"""What a client that was killed has left behind, and how the next one gets rid of it."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

import shoal
from steering import PATIENCE_S, eventually
from tcp_proxy import Proxy

NOTEBOOK = """
import sys, shoal
shoal.init(sys.argv[1])
@shoal.remote(num_cpus=4)
class Holder:
    def ping(self): return "pong"
holder = Holder.remote()
while True:
    try:
        print(shoal.get(holder.ping.remote()), flush=True)
    except ConnectionError as error:
        print(error, flush=True)
    input()
"""


@pytest.fixture
def notebook(head, address, monkeypatch):
    """Starts a client that holds every CPU, with a grace that no test waits out."""
    monkeypatch.setenv("SHOAL_TOKEN", head.started.token)

    def start(address=address, **env):
        env = os.environ | {"SHOAL_CLIENT_RECONNECT_GRACE_PERIOD": "600"} | env
        command, pipe = [sys.executable, "-c", NOTEBOOK, address], subprocess.PIPE
        program = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env)
        stack.enter_context(program)
        stack.callback(program.kill)
        assert program.stdout.readline() == "pong\n"
        return program

    with ExitStack() as stack:
        yield start
        shoal.shutdown()
        for row in listed(head):
            cli(head, "end", "--force", row["id"])


@pytest.fixture
def elsewhere(tmp_path):
    """The variables of a client on another machine."""
    return {"SHOAL_RUNTIME_DIR": str(tmp_path)}


def cli(head, *words, address=None):
    command = [sys.executable, "-m", "shoal.cli", *words]
    command += ["--address", address or head.address]
    return subprocess.run(command, capture_output=True, text=True)


def listed(head, address=None):
    return json.loads(cli(head, "session", "list", "--json", address=address).stdout)


def ping(program):
    print(file=program.stdin, flush=True)
    return program.stdout.readline().strip()


def needs_a_cpu():
    return shoal.remote(lambda: "ran").remote()


def test_a_client_ends_the_session_of_one_that_has_died_on_its_machine(notebook, address):
    program = notebook()
    program.kill()
    program.wait()
    shoal.init(address)
    assert shoal.get(needs_a_cpu(), timeout=PATIENCE_S) == "ran"


def test_a_client_ends_the_session_of_one_of_its_name(notebook, address, elsewhere, monkeypatch):
    monkeypatch.setenv("SHOAL_CLIENT_NAME", "ada's notebook")
    notebook(**elsewhere).kill()
    shoal.init(address)
    assert shoal.get(needs_a_cpu(), timeout=PATIENCE_S) == "ran"


def test_a_namesake_that_is_connected_goes_on(head, notebook, address, monkeypatch):
    monkeypatch.setenv("SHOAL_CLIENT_NAME", "twin")
    program = notebook()
    shoal.init(address)
    assert not shoal.wait([needs_a_cpu()], timeout=3)[0]
    assert ping(program) == "pong"
    assert [row["connected"] for row in listed(head)] == [True, True]


def test_a_client_that_lives_but_is_cut_off_is_left_alone(head, notebook, address, capfd):
    proxy = Proxy(head.started.client_address)
    program = notebook(f"shoal://{proxy.address}")
    proxy.refusing = True
    proxy.cut()
    shoal.init(address)
    _waiting = needs_a_cpu()
    eventually(lambda: "waits for CPU" in capfd.readouterr().err)
    proxy.refusing = False
    assert ping(program) == "pong"
    proxy.close()


def test_work_that_waits_for_an_absent_client_is_told_how_to_end_its_session(
    head, notebook, address, elsewhere, capfd
):
    notebook(**elsewhere).kill()
    shoal.init(address)
    ref = needs_a_cpu()
    text = eventually(lambda: capfd.readouterr().err)
    assert "waits for CPU, of which some is held by session" in text
    words = text.split("`")[1].split()
    assert words[:3] == ["shoal", "end", "session"]
    assert cli(head, *words[1:], address=address).stdout == f"Session {words[3]} has ended.\n"
    assert shoal.get(ref, timeout=PATIENCE_S) == "ran"


def test_the_command_ends_a_connected_session_only_by_force(head, notebook, address):
    program = notebook(SHOAL_CLIENT_NAME="busy")
    (row,) = listed(head, address)
    assert (row["name"], row["connected"], row["node_id"]) == ("busy", True, head.node_id)
    assert "connected" in cli(head, "session", "list").stdout
    assert "No session has" in cli(head, "end", "session", "idle").stderr
    assert "--force" in cli(head, "end", "busy").stderr
    assert ping(program) == "pong"
    assert cli(head, "end", "--force", "busy").returncode == 0
    assert "`shoal end` has ended it" in ping(program)
