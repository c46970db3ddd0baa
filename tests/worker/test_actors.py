import asyncio
import atexit
import os
import pickle
import signal
import threading
import time

import pytest

import shoal
from shoal import exceptions
from steering import PATIENCE_S, eventually, is_alive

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

    @shoal.method(num_returns=2)
    def pair(self):
        return 1, 2

    @staticmethod
    def double(n):
        return 2 * n

    @classmethod
    def name(cls):
        return cls.__name__


@shoal.remote
class AsyncBox:
    def __init__(self):
        self.background = asyncio.get_running_loop().create_task(asyncio.sleep(0, "started"))
        self.event = asyncio.Event()

    async def first(self):
        return await self.background

    async def wait(self, log):
        try:
            log.add("waiting")
            await self.event.wait()
        finally:
            log.add("over")

    def set(self):
        self.event.set()


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


def pid_of(box):
    return shoal.get(box.run.remote(os.getpid), timeout=PATIENCE_S)


def test_static_class_and_multi_return_methods_can_be_called():
    box = Box.remote()
    assert shoal.get([box.double.remote(2), box.name.remote(), *box.pair.remote()]) == [
        4,
        "Box",
        1,
        2,
    ]


def test_a_wrong_call_is_refused_at_once():
    box = Box.remote()
    with pytest.raises(AttributeError, match="no method 'ad'"):
        box.ad.remote(1)
    with pytest.raises(TypeError, match="item"):
        box.add.remote()
    with pytest.raises(TypeError, match="too many"):
        Box.remote(1, 2)
    with pytest.raises(TypeError, match="remote"):
        Box()


def test_a_constructor_s_error_reaches_every_call():
    box = Box.options(max_restarts=3).remote(lambda: {}["missing key"])
    for _ in range(2):
        with pytest.raises(exceptions.ActorDiedError, match="KeyError: 'missing key'") as raised:
            shoal.get(box.add.remote(1))
        assert raised.value.actor_init_failed


def test_a_failed_argument_fails_its_call_and_lets_later_ones_through():
    box = Box.remote()
    failed = box.add.remote(shoal.remote(lambda: 1 / 0).remote())
    assert shoal.get(box.add.remote("next")) == ["next"]
    with pytest.raises(ZeroDivisionError):
        shoal.get(failed)


def test_an_actor_lives_while_another_process_holds_its_handle():
    box, keeper = Box.remote(), Box.remote()
    pid = pid_of(box)
    shoal.get(keeper.__ray_call__.remote(lambda self, handle: self.items.append(handle), box))
    del box
    use = keeper.__ray_call__.remote(lambda self: shoal.get(self.items[0].add.remote(1)))
    assert shoal.get(use) == [1]
    keeper.__ray_call__.remote(lambda self: self.items.clear())
    eventually(lambda: not is_alive(pid))


def test_a_handle_survives_plain_pickle():
    box = pickle.loads(pickle.dumps(Box.remote()))
    assert shoal.get(box.add.remote(1)) == [1]
    shoal.kill(box)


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


def test_kill_may_allow_a_restart():
    box = Box.options(max_restarts=-1, max_task_retries=-1).remote()
    first = pid_of(box)
    shoal.kill(box, no_restart=False)
    eventually(lambda: pid_of(box) != first)
    shoal.kill(box)
    with pytest.raises(exceptions.ActorDiedError, match="kill"):
        pid_of(box)


def test_exit_actor_ends_it_for_good():
    box = Box.options(max_restarts=-1).remote()
    before = box.add.remote(1)
    with pytest.raises(exceptions.ActorDiedError, match="exit_actor"):
        shoal.get(box.run.remote(shoal.actor.exit_actor), timeout=PATIENCE_S)
    assert shoal.get(before) == [1]


def test_get_if_exists_gives_every_caller_the_same_actor():
    shared = Box.options(name="shared", namespace="one", lifetime="detached", get_if_exists=True)
    handles = shoal.get([shoal.remote(lambda: shared.remote()).remote() for _ in range(4)])
    assert len(set(map(pid_of, handles))) == 1
    assert shoal.get_actor("shared", "one") == handles[0]
    with pytest.raises(ValueError, match="shared"):
        shoal.get_actor("shared")
    shoal.kill(handles[0])


def test_a_threaded_actor_runs_as_many_calls_at_once_as_it_may(log):
    box = Box.options(max_concurrency=3).remote()

    def meet():
        log.add()
        log.wait_for(3)
        return threading.get_ident()

    assert len(set(shoal.get([box.run.remote(meet) for _ in range(9)], timeout=PATIENCE_S))) == 3


def test_the_system_group_answers_while_the_actor_is_busy(gate):
    box = Box.remote()
    box.run.remote(gate.wait)
    ref = box.double.options(concurrency_group="_ray_system").remote(4)
    assert shoal.get(ref, timeout=PATIENCE_S) == 8


def test_an_async_actor_s_constructor_and_plain_methods_run_in_its_loop(log):
    box = AsyncBox.remote()
    assert shoal.get(box.first.remote()) == "started"
    waiting = box.wait.remote(log)
    log.wait_for(1)
    box.set.remote()
    assert shoal.get(waiting, timeout=PATIENCE_S) is None


def test_cancel_interrupts_a_coroutine(log):
    box = AsyncBox.remote()
    waiting = box.wait.remote(log)
    log.wait_for(1)
    shoal.cancel(waiting)
    with pytest.raises(exceptions.TaskCancelledError):
        shoal.get(waiting, timeout=PATIENCE_S)
    assert log.lines() == ["waiting", "over"]


def test_cancel_answers_a_queued_call_while_the_actor_is_busy(gate):
    box = Box.remote()
    pid_of(box)
    box.run.remote(gate.wait)
    queued = box.add.remote("cancelled")
    shoal.cancel(queued)
    with pytest.raises(exceptions.TaskCancelledError):
        shoal.get(queued, timeout=PATIENCE_S)
    gate.open()
    assert shoal.get(box.add.remote("kept")) == ["kept"]


def test_max_pending_calls_refuses_one_more(gate):
    box = Box.options(max_pending_calls=2).remote()
    refs = [box.run.remote(gate.wait) for _ in range(2)]
    with pytest.raises(exceptions.PendingCallsLimitExceeded):
        box.add.remote(1)
    gate.open()
    shoal.get(refs)
    assert shoal.get(box.add.remote(1)) == [1]


def test_names_may_be_of_a_subclass_of_str():
    import numpy

    (name,) = numpy.array(["from-an-array"])
    box = Box.options(name=name, namespace=name).remote()
    assert shoal.get_actor(name, name) == box
    assert shoal.get(shoal.remote(lambda: 1).options(name=name).remote()) == 1
    group = shoal.util.placement_group([{"CPU": 1}], name=name)
    assert shoal.util.get_placement_group(name) == group
    shoal.util.remove_placement_group(group)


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


@pytest.mark.parametrize("get_if_exists", [False, True])
def test_a_name_is_free_as_soon_as_the_last_handle_is_dropped(get_if_exists):
    for _ in range(3):
        box = Box.options(name="again", get_if_exists=get_if_exists).remote()
        assert shoal.get(box.add.remote(1)) == [1]
        del box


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
