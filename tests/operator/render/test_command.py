"""Runs a container's command, with a `shoal` that says what happens to it."""

import contextlib
import os
import signal
import subprocess
import sys

import psutil
import pytest

NODE = f"""#!{sys.executable}
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("joined", flush=True)
signal.sigwait([signal.SIGTERM])
print("draining", flush=True)
open(sys.argv[0] + ".gate").read()
"""
SLOW_NODE = f"""#!{sys.executable}
import os, signal, sys, time
print("starting", flush=True)
open(sys.argv[0] + ".gate").read()
signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
while True:
    time.sleep(0.05)
"""
NODE_WITH_WORKER = f"""#!{sys.executable}
import signal, subprocess, sys
worker = subprocess.Popen(["sleep", "600"], start_new_session=True)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("joined", flush=True)
signal.sigwait([signal.SIGTERM])
open(sys.argv[0] + ".gate").read()
worker.kill()
print(signal.Signals(-worker.wait()).name, flush=True)
"""
AS_INIT = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]
WAIT = "echo preparing; sleep 600"


@pytest.fixture
def start(world, tmp_path):
    """Returns the container, and the id of its PID 1."""
    if subprocess.run([*AS_INIT, "true"], capture_output=True).returncode:
        pytest.skip("this user can make no PID namespace")
    (tmp_path / "shoal").write_text(NODE)
    (tmp_path / "shoal").chmod(0o755)
    os.mkfifo(tmp_path / "shoal.gate")

    def start(written, first_line):
        world.add_group()["template"]["spec"]["containers"][0] |= written
        container = world.render()["spec"]["containers"][0]
        env = {each["name"]: each.get("value", "") for each in container["env"]}
        env["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
        words = container.get("command", []) + container.get("args", [])
        words = [word.replace("$$", "$") for word in words]  # as the kubelet does
        command = [*AS_INIT, "setsid", *words]
        process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)
        stack.enter_context(process)
        stack.callback(process.kill)
        assert process.stdout.readline() == first_line
        with open(f"/proc/{process.pid}/task/{process.pid}/children") as children:
            return process, int(children.read())

    with contextlib.ExitStack() as stack:
        yield start


@pytest.mark.parametrize(
    "written",
    [
        {"args": [WAIT]},
        {"command": ["bash", "-c"], "args": [f"trap 'exit 0' TERM; {WAIT}"]},
        {"command": ["bash", "-c", f"{WAIT}; exec $SHOAL_START_COMMAND"]},
        {"args": ["sh", "-c", f"{WAIT}; exec $SHOAL_START_COMMAND"]},
    ],
)
def test_a_pod_that_is_ended_during_its_set_up_ends_and_never_joins(start, written):
    container, init = start(written, "preparing\n")
    os.kill(init, signal.SIGTERM)
    assert container.communicate(timeout=60)[0] == ""


@pytest.mark.parametrize(
    "written",
    [
        {"args": ["true"]},
        {"command": ["bash", "-c", "true; exec $SHOAL_START_COMMAND"]},
        {"command": ["sh", "-c", "$SHOAL_START_COMMAND; true"]},
    ],
)
def test_a_node_that_started_after_a_set_up_drains_to_its_end(start, tmp_path, written):
    container, init = start(written, "joined\n")
    os.kill(init, signal.SIGTERM)
    assert container.stdout.readline() == "draining\n"
    (tmp_path / "shoal.gate").write_text("")  # which waits for the node, and so needs it alive
    container.wait(60)


def test_a_node_that_has_named_itself_is_waited_for_after_its_script_has_ended(start, tmp_path):
    naming = 'with open("/proc/self/comm", "w") as comm: comm.write("shoal-agent")'
    (tmp_path / "shoal").write_text(NODE.replace("\n", f"\n{naming}\n", 1))
    (tmp_path / "sleep").write_text('#!/bin/sh\necho waiting\nexec /bin/sleep "$1"\n')
    (tmp_path / "sleep").chmod(0o755)
    container, init = start({"command": ["sh", "-c", "$SHOAL_START_COMMAND; true"]}, "joined\n")
    os.kill(init, signal.SIGTERM)
    assert "waiting\n" in container.stdout
    (tmp_path / "shoal.gate").write_text("")
    container.wait(60)


def test_the_signal_that_begins_a_drain_reaches_no_worker(start, tmp_path):
    (tmp_path / "shoal").write_text(NODE_WITH_WORKER)
    container, init = start({"args": ["true"]}, "joined\n")
    os.kill(init, signal.SIGTERM)
    (tmp_path / "shoal.gate").write_text("")
    assert container.communicate(timeout=60)[0] == "SIGKILL\n"


def test_a_set_up_that_fails_ends_the_container_with_its_status(start):
    container, _ = start({"args": ["echo preparing; exec sleep 600"]}, "preparing\n")
    [sleeper] = [
        each for each in psutil.Process(container.pid).children(True) if not each.children()
    ]
    sleeper.kill()
    assert container.communicate(timeout=60)[0] == "" and container.returncode == 137


def test_a_command_that_starts_the_node_and_handles_the_signal_is_left_to_it(start):
    script = "trap 'exit 7' TERM; $SHOAL_START_COMMAND & wait"
    container, init = start({"command": ["sh", "-c", script]}, "joined\n")
    os.kill(init, signal.SIGTERM)
    assert container.communicate(timeout=60)[0] == "" and container.returncode == 7


def test_the_signal_is_held_back_until_a_node_that_is_just_starting_can_hear_it(
    world, start, tmp_path
):
    (tmp_path / "shoal").write_text(SLOW_NODE)
    container, init = start({}, "starting\n")
    hook = world.render()["spec"]["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
    # The node gets its handler only once the hook has begun to wait for it.
    gate = tmp_path / "shoal.gate"
    opening = f"[ -p {gate} ] && : >{gate} && rm {gate}"
    (tmp_path / "sleep").write_text(f"#!/bin/sh\n{opening}\nexec /bin/sleep $1\n")
    (tmp_path / "sleep").chmod(0o755)
    inside = ["nsenter", f"--target={init}", "--user", "--mount", "--preserve-credentials"]
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    subprocess.run([*inside, "--pid", *hook], env=env, check=True, timeout=60)
    os.kill(init, signal.SIGTERM)
    assert container.wait(60) == 7
