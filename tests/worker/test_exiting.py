"""However a worker comes to end, it tidies up, and does not take for ever."""

import atexit
import ctypes
import gzip
import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import pytest

import shoal
from shoal import exceptions
from steering import PATIENCE_S, eventually, is_alive


@pytest.fixture(scope="module", autouse=True)
def _one_gpu():
    shoal.shutdown()
    shoal.init("local", num_cpus=2, num_gpus=1, include_dashboard=False)
    yield
    shoal.shutdown()


@shoal.remote
class Box:
    def __init__(self, function=int):
        function()

    def run(self, function, *args):
        return function(*args)


def leave_a_pool(_gate=None):
    sys.kept = pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    return [pool.submit(os.getpid).result()]


def leave_a_busy_pool(gate):
    pids = leave_a_pool()
    sys.kept.submit(gate.wait)
    return pids


def leave_a_thread(gate):
    threading.Thread(target=gate.wait).start()
    return []


def leave_a_stuck_hook(gate):
    atexit.register(gate.wait)
    return leave_a_pool()


@pytest.mark.parametrize(
    "leave", [leave_a_pool, leave_a_busy_pool, leave_a_thread, leave_a_stuck_hook]
)
def test_a_gpu_is_lent_again_only_when_its_worker_and_the_children_have_gone(leave, gate):
    first = shoal.remote(num_gpus=1)(lambda: [os.getpid(), *leave(gate)]).remote()
    living = shoal.remote(num_gpus=1)(lambda pids: list(filter(is_alive, pids))).remote(first)
    assert shoal.get(living, timeout=PATIENCE_S) == []


def test_a_gpu_is_lent_again_while_its_last_worker_must_stay_as_an_owner():
    refs = shoal.remote(num_gpus=1)(lambda: [shoal.put(bytes(10**6))]).remote()
    size = shoal.remote(num_gpus=1)(lambda refs: len(shoal.get(refs[0]))).remote(refs)
    assert shoal.get(size, timeout=PATIENCE_S) == 10**6


def test_a_worker_whose_objects_are_in_use_has_gone_before_its_gpu_is_lent():
    def train():
        return os.getpid(), shoal.put(bytes(10**6))

    def look(trained):
        return os.path.exists(f"/proc/{trained[0]}/fd/0"), len(shoal.get(trained[1]))

    trained = shoal.remote(num_gpus=1)(train).remote()
    seen = shoal.remote(num_gpus=1)(look).remote(trained)
    assert shoal.get(seen, timeout=PATIENCE_S) == (False, 10**6)


def test_a_thread_that_never_ends_does_not_keep_the_hooks_from_running(log, gate):
    def task():
        threading.Timer(0.05, log.add, ["thread"]).start()
        atexit.register(log.add, "atexit")
        leave_a_thread(gate)

    shoal.get(shoal.remote(max_calls=1)(task).remote())
    assert log.wait_for(2) == ["thread", "atexit"]


def test_files_that_a_worker_still_holds_are_written_out(tmp_path):
    def task():
        sys.kept = open(tmp_path / "plain", "w"), gzip.open(tmp_path / "packed", "wt")  # noqa: SIM115
        for file in sys.kept:
            file.write("text")
        libc = ctypes.CDLL(None)
        libc.fopen.restype = ctypes.c_void_p
        libc.fputs(b"text", ctypes.c_void_p(libc.fopen(bytes(tmp_path / "native"), b"w")))
        return os.getpid()

    pid = shoal.get(shoal.remote(max_calls=1)(task).remote())
    eventually(lambda: not is_alive(pid))
    assert gzip.decompress((tmp_path / "packed").read_bytes()) == b"text"
    assert (tmp_path / "plain").read_text() == (tmp_path / "native").read_text() == "text"


@pytest.mark.parametrize("holder", ["a cycle", "a thread"])
def test_an_actor_that_something_holds_is_destroyed_once_though_its_hook_raises(tmp_path, holder):
    @shoal.remote
    class Diary:
        def __init__(self):
            self.file = open(tmp_path / "diary", "w")  # noqa: SIM115
            if holder == "a cycle":
                self.cycle = self
            else:
                threading.Thread(target=self.wait, daemon=True).start()

        def wait(self):
            time.sleep(600)

        def __ray_shutdown__(self):
            self.file.write("shutdown ")
            raise OSError

        def __del__(self):
            self.file.write("destructor")

    pid = shoal.get(Diary.remote().__ray_call__.remote(lambda _: os.getpid()))
    eventually(lambda: not is_alive(pid))
    assert (tmp_path / "diary").read_text() == "shutdown destructor"


def give_up():
    sys.exit("no " + "reason")


@pytest.mark.parametrize("leave", [id, leave_a_pool, leave_a_stuck_hook])
def test_the_text_of_sys_exit_reaches_the_caller(leave, gate):
    def leave_and_give_up():
        leave(gate)
        give_up()

    task = shoal.remote(max_retries=0)(leave_and_give_up).remote()
    calls = [
        Box.remote().run.remote(leave_and_give_up),
        Box.options(max_concurrency=2).remote().run.remote(leave_and_give_up),
        Box.remote(leave_and_give_up).run.remote(int),
    ]
    with pytest.raises(exceptions.WorkerCrashedError, match=r"(?s)give_up.*no reason"):
        shoal.get(task, timeout=PATIENCE_S)
    for call in calls:
        with pytest.raises(exceptions.ActorDiedError, match=r"(?s)give_up.*no reason"):
            shoal.get(call, timeout=PATIENCE_S)


def test_callers_do_not_wait_for_the_slow_hooks_of_an_actor_that_has_exited(gate, log):
    box = Box.remote(lambda: atexit.register(lambda: (gate.wait(), log.add("finished"))))
    pid = shoal.get(box.run.remote(os.getpid))
    with pytest.raises(exceptions.ActorDiedError, match="exit_actor"):
        shoal.get(box.run.remote(shoal.actor.exit_actor), timeout=PATIENCE_S)
    assert is_alive(pid)
    gate.open()
    assert log.wait_for(1) == ["finished"]
