"""What one task does to its process does not fail the next."""

import io
import os
import signal
import sys
import tempfile
import time

import pytest

import shoal
from steering import PATIENCE_S, eventually


@pytest.fixture(scope="module", autouse=True)
def _one_worker():
    shoal.shutdown()
    shoal.init("local", num_cpus=1, include_dashboard=False)
    yield
    shoal.shutdown()


@shoal.remote(max_retries=0)
def run(function):
    function()


def leave_a_closed_file():
    with open(os.devnull, "w") as sys.stdout, open(os.devnull, "w") as sys.stderr:
        pass


def give_the_number_away():
    os.close(1)
    sys.kept = open(os.devnull)  # noqa: SIM115


DAMAGES = {
    "closed": lambda: (sys.stdout.close(), sys.stderr.buffer.close()),
    "replaced": lambda: setattr(sys, "stdout", io.StringIO()),
    "replaced and closed": leave_a_closed_file,
    "detached": lambda: setattr(sys, "stdout", io.TextIOWrapper(sys.stdout.detach())),
    "reopened": lambda: setattr(sys, "stdout", os.fdopen(sys.stdout.fileno(), "w", 1)),
    "descriptors closed": lambda: (os.close(1), os.close(2)),
    "descriptor redirected": lambda: os.dup2(os.open(os.devnull, os.O_WRONLY), 1),
    "descriptor reused": give_the_number_away,
}


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_later_tasks_can_print(damage, capsys):
    def talk():
        print("out")
        print("err", file=sys.stderr)

    def both_seen():
        seen.extend(capsys.readouterr())
        return ") out\n" in "".join(seen[::2]) and ") err\n" in "".join(seen[1::2])

    seen = []
    shoal.get([run.remote(damage) for _ in range(20)], timeout=PATIENCE_S)
    shoal.get(run.remote(talk), timeout=PATIENCE_S)
    eventually(both_seen)


def test_later_tasks_can_read_their_input():
    shoal.get(run.remote(lambda: sys.stdin.close()))
    assert shoal.get(shoal.remote(lambda: (sys.stdin.isatty(), sys.stdin.read())).remote()) == (
        False,
        "",
    )


def test_an_actor_s_later_calls_can_print():
    actor = shoal.remote(type("Actor", (), {})).remote()
    shoal.get(actor.__ray_call__.remote(lambda _: sys.stdout.close()))
    assert shoal.get(actor.__ray_call__.remote(lambda _: sys.stdout.write("text"))) == 4


def test_a_later_task_can_be_cancelled(log):
    shoal.get(run.remote(lambda: signal.signal(signal.SIGINT, signal.SIG_IGN)))
    sleeping = run.remote(lambda: (log.add(), time.sleep(600)))
    log.wait_for(1)
    shoal.cancel(sleeping)
    with pytest.raises(shoal.exceptions.TaskCancelledError):
        shoal.get(sleeping, timeout=PATIENCE_S)


def test_a_later_task_is_not_in_a_folder_that_has_gone():
    def visit():
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)

    shoal.get(run.remote(visit))
    assert shoal.get(shoal.remote(lambda: os.getcwd()).remote()) == os.getcwd()
