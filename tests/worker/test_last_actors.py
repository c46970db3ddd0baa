"""Actors that are still there when their program ends."""

import pytest

from programs import run_script, start_script
from shoal.cluster_utils import Cluster
from shoal.job_submission import JobSubmissionClient
from steering import eventually, is_alive

_DIARY = """
import asyncio, atexit, os, sys, time
import shoal

def note(line):
    with open(sys_argv[2], "a") as file:
        print(line, file=file)

@shoal.remote
class Diary:
    def __init__(self, name, other=None):
        self.name, self.other = name, Diary.remote("child") if other == "own" else other
        self.file = open(sys_argv[2], "a")
        self.file.write(f"{name} flush\\n")
        atexit.register(note, f"{name} atexit")
        if self.other:
            shoal.get(self.other.ping.remote())

    def ping(self):
        return self.name

    def sleep(self):
        note("asleep")
        time.sleep(600)

    def __ray_shutdown__(self):
        note(f"{self.name} shutdown")
        print("goodbye")
        if self.other:
            note(f"{self.name} reached {shoal.get(self.other.ping.remote())}")

    def __del__(self):
        note(f"{self.name} destructor")

def make(*args):
    diary = Diary.remote(*args)
    shoal.get(diary.ping.remote())
    return diary

sys_argv = sys.argv
shoal.init(sys.argv[1])
"""


def tidied(name):
    return [f"{name} {step}" for step in ("shutdown", "destructor", "flush", "atexit")]


@pytest.fixture(scope="module")
def head():
    nodes = Cluster()
    yield nodes.add_node(num_cpus=2, client_port=0).started
    nodes.shutdown()


@pytest.fixture(params=["embedded", "driver", "client"])
def address(request, head):
    addresses = {"driver": head.address, "client": f"shoal://{head.client_address}"}
    return addresses.get(request.param, "local")


@pytest.mark.parametrize("last_line", ["make('a')", "held = make('a')"])
def test_an_actor_has_tidied_up_when_its_program_exits(tmp_path, log, address, last_line):
    output, errors = run_script(tmp_path, _DIARY + last_line, address, tmp_path / "log")
    assert log.lines() == tidied("a")
    assert "goodbye" in output and not errors


def test_a_hook_can_call_the_actors_that_it_owns_or_was_given(tmp_path, log, address):
    source = _DIARY + "given = make('given'); held = make('a', given), make('b', 'own')"
    run_script(tmp_path, source + "; shoal.shutdown()", address, tmp_path / "log")
    expected = ["a reached given", "b reached child"]
    expected += [line for name in ("a", "b", "given", "child") for line in tidied(name)]
    assert sorted(log.lines()) == sorted(expected)


def test_the_hook_of_an_actor_just_dropped_can_still_call_one_that_it_was_given(
    tmp_path, log, address
):
    source = """
def linger(diary):
    def hook(self, plain=type(diary).__ray_shutdown__):
        note("lingering")
        time.sleep(0.3)
        plain(self)
    type(diary).__ray_shutdown__ = hook

given = make("given")
shoal.get(make("a", given).__ray_call__.remote(linger))
while "lingering" not in open(sys.argv[2]).read():
    shoal.get(given.ping.remote())
"""
    run_script(tmp_path, _DIARY + source, address, tmp_path / "log")
    assert "a reached given" in log.lines()


def test_quick_calls_that_nothing_waits_for_run_before_the_hooks(tmp_path, log):
    source = "held = make('a'); [held.__ray_call__.remote(lambda _: note(1)) for _ in range(20)]"
    run_script(tmp_path, _DIARY + source, "local", tmp_path / "log")
    assert log.lines() == ["1"] * 20 + tidied("a")


def test_a_call_that_never_ends_is_cut_short_for_the_hooks(tmp_path, log):
    source = "make('a').sleep.remote()\nwhile not os.path.getsize(sys.argv[2]): time.sleep(0.01)"
    _, errors = run_script(tmp_path, _DIARY + source, "local", tmp_path / "log")
    assert log.lines() == ["asleep", *tidied("a")]
    assert not errors


def test_the_actors_of_a_killed_driver_tidy_up(tmp_path, log, head):
    source = _DIARY + "held = make('a', 'own'); os.kill(os.getpid(), 9)"
    for count, address in enumerate(["local", head.address], 1):
        assert start_script(tmp_path, source, address, tmp_path / "log").communicate()
        assert sorted(log.wait_for(9 * count)[-9:]) == sorted(
            ["a reached child", *tidied("a"), *tidied("child")]
        )


def test_a_submitted_job_ends_after_its_actors(tmp_path, log, head):
    (tmp_path / "job.py").write_text(_DIARY + "held = make('a')")
    client = JobSubmissionClient(f"shoal://{head.client_address}")
    job = client.submit_job(entrypoint=f"python {tmp_path}/job.py auto {tmp_path}/log")
    eventually(lambda: client.get_job_status(job).is_terminal())
    assert log.lines() == tidied("a")


def test_a_detached_actor_outlives_its_job_and_tidies_up_when_its_node_stops(
    tmp_path, log, cluster
):
    cluster.add_node()
    source = "shoal.get(Diary.options(lifetime='detached', name='a').remote('a').ping.remote())"
    run_script(tmp_path, _DIARY + source, cluster.address, tmp_path / "log")
    assert log.lines() == []
    cluster.shutdown()
    assert log.lines() == tidied("a")


def test_a_task_s_exit_hook_runs_when_its_program_ends(tmp_path, log, address):
    source = "shoal.get(shoal.remote(lambda: bool(atexit.register(note, 'atexit'))).remote())"
    run_script(tmp_path, _DIARY + source, address, tmp_path / "log")
    assert log.wait_for(1) == ["atexit"]


@pytest.mark.parametrize("stuck", ["hook", "call"])
def test_an_actor_that_is_stuck_does_not_keep_its_program_from_ending(tmp_path, stuck):
    source = f"""
        import os, signal, time
        import shoal

        @shoal.remote
        class Stuck:
            def call(self):
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                yield os.getpid()
                time.sleep(600 * {stuck == "call"})

            def __ray_shutdown__(self):
                time.sleep(600)

        actor = Stuck.remote()
        print(shoal.get(next(actor.call.remote())))
    """
    output, errors = run_script(tmp_path, source)
    assert not is_alive(int(output))
    assert "Stuck" in errors and "was killed as it ended" in errors
