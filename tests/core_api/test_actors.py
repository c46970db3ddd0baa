import asyncio
import os
import pickle
import threading

import pytest

import shoal
from shoal import exceptions
from steering import PATIENCE_S, eventually, is_alive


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


def pid_of(box):
    return shoal.get(box.run.remote(os.getpid), timeout=PATIENCE_S)


@shoal.remote
class Counter:
    def __init__(self, start=0):
        self.value = start

    def add(self, amount=1):
        self.value += amount
        return self.value

    def pid(self):
        return os.getpid()


def test_an_actor_keeps_order_and_ends_with_its_last_handle():
    counter = Counter.remote(shoal.put(10))
    assert shoal.get([counter.add.remote() for _ in range(500)]) == list(range(11, 511))
    assert shoal.get(shoal.remote(lambda it: shoal.get(it.add.remote())).remote(counter)) == 511
    pid = shoal.get(counter.pid.remote())
    del counter
    eventually(lambda: not is_alive(pid))
    assert shoal.get(Counter.remote(1).add.remote()) == 2


def test_named_actors_are_found_refused_twice_and_killed():
    first = Counter.options(name="tally").remote(5)
    with pytest.raises(ValueError, match="already taken"):
        Counter.options(name="tally").remote()
    assert Counter.options(name="tally", get_if_exists=True).remote() == first
    assert shoal.get(shoal.get_actor("tally").add.remote()) == 6
    shoal.kill(first)
    with pytest.raises(exceptions.ActorDiedError):
        shoal.get(first.add.remote())
    with pytest.raises(ValueError, match="tally"):
        shoal.get_actor("tally")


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
    for method in (box.add, box.add.options(num_returns=2)):
        with pytest.raises(exceptions.PendingCallsLimitExceeded, match="2 unfinished calls"):
            method.remote(1)
    gate.open()
    shoal.get(refs)
    assert shoal.get(box.add.remote(1)) == [1]


@pytest.mark.parametrize("get_if_exists", [False, True])
def test_a_name_is_free_as_soon_as_the_last_handle_is_dropped(get_if_exists):
    for _ in range(3):
        box = Box.options(name="again", get_if_exists=get_if_exists).remote()
        assert shoal.get(box.add.remote(1)) == [1]
        del box


def test_an_actor_s_call_cannot_be_cancelled_by_force(gate):
    box = Box.remote()
    with pytest.raises(ValueError, match="force=True is not supported for actor calls"):
        shoal.cancel(box.run.remote(gate.wait), force=True)
    shoal.kill(box)
