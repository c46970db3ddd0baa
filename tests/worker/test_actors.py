import asyncio
import atexit
import contextlib
import io
import os
import signal
import threading
import time

import pytest

import shoal
from shoal import exceptions
from steering import PATIENCE_S, eventually

pytestmark = pytest.mark.usefixtures("local")


@shoal.remote
class Box:
    def __init__(self, prepare=list):
        self.items = prepare()

    def add(self, item):
        self.items.append(item)
        return list(self.items)

    def run(self, function, *args):
        return function(*args)

    @staticmethod
    def double(n):
        return 2 * n


@shoal.remote
class AsyncBox:
    def __init__(self):
        self.background = asyncio.get_running_loop().create_task(asyncio.sleep(0, "started"))

    async def first(self):
        return await self.background


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


def pid_of(box):
    return shoal.get(box.run.remote(os.getpid), timeout=PATIENCE_S)


def test_an_actor_ends_with_its_owner():
    parent = Box.remote()
    child = shoal.get(parent.run.remote(Box.remote))
    pid_of(child)
    shoal.kill(parent)
    with pytest.raises(exceptions.ActorDiedError):
        shoal.get(child.run.remote(time.sleep, 600), timeout=PATIENCE_S)


def test_an_actor_s_destructor_runs_when_its_last_handle_goes(log):
    @shoal.remote
    class Tidy:
        def __del__(self):
            log.add("tidied")

    shoal.get(Tidy.remote().__ray_ready__.remote())
    assert log.wait_for(1) == ["tidied"]


def test_retried_calls_keep_their_order_across_a_restart(log):
    def note(n):
        log.add(n)
        if n == 5 and log.lines().count("5") == 1:
            crash()

    box = Box.options(max_restarts=1, max_task_retries=1).remote()
    shoal.get([box.run.remote(note, n) for n in range(10)], timeout=PATIENCE_S)
    assert "".join(log.lines()) == "01234556789"
    restarted = box.run.remote(lambda: shoal.get_runtime_context().was_current_actor_reconstructed)
    assert shoal.get(restarted)


def test_errors_tell_a_restarting_actor_from_a_dead_one_and_give_the_cause():
    box = Box.options(max_restarts=1).remote()
    with pytest.raises(exceptions.ActorUnavailableError):
        shoal.get(box.run.remote(crash), timeout=PATIENCE_S)
    eventually(lambda: "is running" in shoal.explain(box))
    with pytest.raises(exceptions.ActorDiedError, match="exited with status 3"):
        shoal.get(box.run.remote(os._exit, 3), timeout=PATIENCE_S)


def test_the_system_group_answers_while_the_actor_is_busy(gate):
    box = Box.remote()
    box.run.remote(gate.wait)
    ref = box.double.options(concurrency_group="_ray_system").remote(4)
    assert shoal.get(ref, timeout=PATIENCE_S) == 8


def test_a_constructor_and_a_shutdown_hook_may_be_coroutines(log):
    @shoal.remote
    class Late:
        async def __init__(self, ref):
            self.value = await ref[0]

        def get(self):
            return self.value

        async def __ray_shutdown__(self):
            log.add(await asyncio.sleep(0, "ended"))

    assert shoal.get(Late.remote([shoal.put(3)]).get.remote()) == 3
    assert log.wait_for(1) == ["ended"]


def test_an_async_actor_answers_after_its_own_code_has_stopped_its_loop():
    box = AsyncBox.remote()
    for stop in (
        lambda _: asyncio.get_running_loop().stop(),
        lambda _: bool(asyncio.get_running_loop().call_soon(signal.default_int_handler, 2, None)),
    ):
        shoal.get(box.__ray_call__.remote(stop))
        assert shoal.get(box.first.remote(), timeout=PATIENCE_S) == "started"


def test_a_call_that_its_actor_cancels_before_it_starts_is_answered(gate, log):
    def cancel_others(_):
        return sum(task.cancel() for task in asyncio.all_tasks() - {asyncio.current_task()})

    box = AsyncBox.remote()
    box.__ray_call__.remote(lambda _: (log.add(), gate.wait()))
    log.wait_for(1)
    canceller, victim = box.__ray_call__.remote(cancel_others), box.first.remote()
    shoal.get(box.__ray_ready__.options(concurrency_group="_ray_system").remote())
    gate.open()
    assert shoal.get(canceller) == 1
    with pytest.raises(exceptions.RayError, match="Cancelled"):
        shoal.get(victim, timeout=PATIENCE_S)


def test_an_actor_s_repr_labels_its_output(capsys):
    @shoal.remote
    class Shard:
        def __repr__(self):
            return "Shard(7)"

        def greet(self):
            print("hello")

    shard, seen = Shard.remote(), []
    shoal.get(shard.greet.remote())
    eventually(lambda: seen.append(capsys.readouterr().out) or "hello" in "".join(seen))
    assert "(Shard(7) pid=" in "".join(seen)


def test_a_constructor_knows_its_context():
    def look():
        context = shoal.get_runtime_context()
        return [context.get_task_id(), context.get_task_name(), context.get_task_function_name()]

    task_id, name, function, _ = shoal.get(Box.remote(look).add.remote(None))
    assert task_id and name == "Box.__init__" and function == f"{__name__}.Box.__init__"


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("end", ["exit_actor", "SIGTERM"])
def test_an_actor_that_ends_runs_its_hooks(log, end, threads):
    @shoal.remote(max_concurrency=threads)
    class Tidy:
        def __init__(self):
            self.cycle = self
            atexit.register(log.add, "atexit")

        def __ray_shutdown__(self):
            log.add("shutdown")

        def __del__(self):
            log.add("destructor")

        def end(self):
            try:
                shoal.actor.exit_actor()
            finally:
                time.sleep(0.05)  # on a thread, the hooks must not overtake this

    tidy = Tidy.remote()
    pid = shoal.get(tidy.__ray_call__.remote(lambda _: os.getpid()))
    os.kill(pid, signal.SIGTERM) if end == "SIGTERM" else tidy.end.remote()
    assert log.wait_for(3) == ["shutdown", "destructor", "atexit"]
    with pytest.raises(exceptions.ActorDiedError, match=end):
        shoal.get(tidy.__ray_ready__.remote())


def test_sigterm_ends_an_actor_s_forked_child_at_once():
    def terminate_a_child():
        if not (pid := os.fork()):
            try:
                os.kill(os.getpid(), signal.SIGTERM)
            finally:
                os._exit(0)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    assert shoal.get(Box.remote().run.remote(terminate_a_child)) == -signal.SIGTERM


def test_exit_actor_lets_running_calls_finish(log):
    def outlast_a_brief_farewell():
        log.add()
        log.wait_for(2)
        time.sleep(2.5)
        return "finished"

    box = Box.options(max_concurrency=2).remote()
    running = box.run.remote(outlast_a_brief_farewell)
    log.wait_for(1)
    box.run.remote(lambda: (log.add(), shoal.actor.exit_actor()))
    assert shoal.get(running) == "finished"


def test_exit_actor_in_a_thread_of_the_actor_s_own_ends_it_without_a_traceback(log):
    def exit_from_a_thread():
        with contextlib.redirect_stderr(io.StringIO()) as printed:
            thread = threading.Thread(target=shoal.actor.exit_actor)
            thread.start()
            thread.join()
        log.add(repr(printed.getvalue()))

    box = Box.remote()
    box.run.remote(exit_from_a_thread)
    assert log.wait_for(1) == ["''"]
    with pytest.raises(exceptions.ActorDiedError, match="exit_actor"):
        shoal.get(box.add.remote(1), timeout=PATIENCE_S)


def test_a_stored_argument_reaches_an_async_actor_whose_executor_is_full(gate):
    def fill(_):
        for _ in range(40):
            asyncio.get_running_loop().run_in_executor(None, gate.wait)

    box = AsyncBox.remote()
    shoal.get(box.__ray_call__.remote(fill))
    size = box.__ray_call__.remote(lambda _, data: len(data), bytes(10**6))
    assert shoal.get(size, timeout=PATIENCE_S) == 10**6


def test_kill_restarts_an_actor_that_is_stuck_in_its_constructor(log):
    def stick_once():
        log.add()
        time.sleep(600 if len(log.lines()) == 1 else 0)
        return []

    box = Box.options(max_restarts=1).remote(stick_once)
    log.wait_for(1)
    shoal.kill(box, no_restart=False)
    assert shoal.get(box.add.remote(1), timeout=PATIENCE_S) == [1]
