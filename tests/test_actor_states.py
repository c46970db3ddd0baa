"""What a moving actor takes along, for classes as users write them."""

import asyncio
import collections
import functools
import os
import queue
import re
import signal
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shoal
from draining import ON_A_WORKER, Rollout, await_end
from shoal.exceptions import ActorDiedError
from shoal.util import placement_group, state
from shoal.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from shoal.wire.messages.head import DrainNode
from shoal.worker.session import session
from steering import PATIENCE_S, eventually

JOBS = 200
JOB_S = 0.01


@pytest.fixture
def rollout(cluster):
    return Rollout(cluster)


def after_a_move(rollout, *classes, deadline_s=600):
    """Each has `fill`, for before, and `check`. One that loses its state dies."""
    options = {"movable": True, **ON_A_WORKER}
    actors = [shoal.remote(**options)(cls).remote() for cls in classes]
    shoal.get([actor.fill.remote() for actor in actors])
    rollout.roll(deadline_s)
    return shoal.get([actor.check.remote() for actor in actors], timeout=PATIENCE_S)


def test_frames_and_a_model_with_its_optimizer_and_gradients_move(rollout):
    pandas, torch = pytest.importorskip("pandas"), pytest.importorskip("torch")

    class Table:
        def fill(self):
            self.frame = pandas.DataFrame({"n": np.arange(100_000), "text": "x"})

        def check(self):
            self.frame.loc[0, "n"] = 7
            return self.frame.n[:2].tolist()

    class Trainer:
        def __init__(self):
            self.weight = torch.nn.Parameter(torch.zeros(100_000))
            self.optimizer = torch.optim.SGD([self.weight], lr=1, momentum=0.5)

        def fill(self):
            self.weight.sum().backward()
            self.optimizer.step()

        def check(self):
            self.optimizer.step()
            return self.weight[0].item()

    class Flat:
        def fill(self):
            self.layer, self.flat = torch.nn.Linear(2, 2), torch.zeros(6, dtype=torch.bfloat16)
            self.named, self.odd = self.layer.state_dict(), self.flat[1::2]
            self.frame = pandas.DataFrame({"a": [0, 1]})
            self.lazy_copy = self.frame.reset_index(drop=True)

        def check(self):
            self.flat += torch.arange(6)
            self.named["bias"].fill_(5)
            self.frame.loc[0, "a"] = 7
            kind = type(self.layer.bias).__name__, self.layer.bias.requires_grad
            return self.odd.tolist(), self.layer.bias.tolist(), kind, self.lazy_copy["a"][0]

    assert after_a_move(rollout, Table, Trainer, Flat) == [
        [7, 1],
        -2.5,
        ([1, 3, 5], [5, 5], ("Parameter", True), 0),
    ]


def test_views_still_share_their_memory_and_a_set_has_its_items(rollout):
    class Views:
        def fill(self):
            flat = np.zeros(50_000)
            self.model = types.SimpleNamespace(layers=[flat[2:6].reshape(2, 2).T], flat=flat)
            self.backwards, self.bits = flat[5:1:-1], flat.view(np.int64)
            self.table = np.zeros((2, 3), "M8[s]", order="F")
            self.rows = dict(enumerate(self.table))

        def check(self):
            self.model.flat[2:6] += [1, 2, 3, 4]
            self.rows[1] += np.timedelta64(1, "s")
            arrays = self.model.layers[0], self.backwards, self.bits[1:3] > 0, self.table.view("i8")
            return [each.tolist() for each in arrays]

    class Seen(set):
        def fill(self):
            self.add(1)
            self.last = 1

        def check(self):
            return list(self), self.last

    views, seen = [shoal.remote(movable=True, **ON_A_WORKER)(c).remote() for c in (Views, Seen)]
    shoal.get([views.fill.remote(), seen.fill.remote()])
    for _ in range(2):
        rollout.roll()
        assert shoal.get(seen.check.remote(), timeout=PATIENCE_S) == ([1], 1)
        shoal.get(views.__ray_ready__.remote())
    expected = [[[1, 3], [2, 4]], [4, 3, 2, 1], [False, True], [[0, 0, 0], [1, 1, 1]]]
    assert shoal.get(views.check.remote()) == expected


def test_a_helper_class_of_the_program_shares_the_new_process_s_globals(rollout):
    program = {"__name__": "__main__", "threading": threading}
    exec(
        """
MODEL = None

class Helper:
    def model(self):
        return MODEL

class Server:
    def __init__(self):
        global MODEL
        MODEL = threading.Lock()

    def fill(self):
        self.helper = Helper()

    def check(self):
        return self.helper.model() is MODEL and isinstance(self.helper, Helper)
""",
        program,
    )
    assert after_a_move(rollout, program["Server"]) == [True]


def test_locks_queues_and_threads_move_in_slots_in_containers_and_under_two_names(rollout):
    class Slotted:
        __slots__ = ("count", "gone", "lock")

        def __init__(self):
            self.count, self.gone, self.lock = 0, True, threading.Lock()

        def fill(self):
            self.count = 1
            del self.gone

        def check(self):
            return self.count, hasattr(self, "gone"), self.lock.locked()

    class Threaded:
        def __init__(self):
            self.lock, self.stop = threading.Lock(), threading.Event()
            self.changed = threading.Condition(self.lock)
            self.threads = [threading.Thread(target=self.stop.wait) for _ in range(2)]
            for thread in self.threads:
                thread.start()

        @functools.cached_property
        def queues(self):
            return {"last": queue.LifoQueue(), "first": queue.SimpleQueue()}

        def fill(self):
            for each in self.queues.values():
                each.put(1), each.put(2)
            self.same, self.ended = self.queues["last"], threading.Thread()
            self.ended.start()

        def check(self):
            taken = [each.get() for each in self.queues.values()]
            alive = [each.is_alive() for each in (*self.threads, self.ended)]
            self.stop.set()
            return taken, self.same is self.queues["last"], alive

    class Async:
        def __init__(self):
            self.loop, self.events = asyncio.get_running_loop(), {}
            self.locks = collections.defaultdict(asyncio.Lock)
            self.tasks = {asyncio.create_task(asyncio.Event().wait())}

        async def fill(self):
            async with self.locks["key"]:
                self.events["key"] = event = asyncio.Event()
                self.loop.call_soon(event.set)
                await event.wait()
            self.sum = asyncio.create_task(asyncio.sleep(JOB_S, 3))

        async def check(self):
            is_own_loop = self.loop is asyncio.get_running_loop()
            ended = [each.done() for each in self.tasks]
            return is_own_loop, self.events["key"].is_set(), ended, await self.sum

    assert after_a_move(rollout, Slotted, Threaded, Async) == [
        (1, False, False),
        ([2, 1], True, [True, True, False]),
        (True, True, [False], 3),
    ]


def test_each_job_of_a_background_worker_is_done_once(rollout, log):
    class Consumer:
        def __init__(self):
            self.jobs, self.done = queue.Queue(), []
            self.thread = threading.Thread(target=self.consume)
            self.thread.start()

        def consume(self):
            while (job := self.jobs.get()) is not None:
                time.sleep(JOB_S)
                log.add(job), self.done.append(job), self.jobs.task_done()

        def fill(self):
            for job in range(JOBS):
                self.jobs.put(job)

        def check(self):
            self.jobs.put(None), self.thread.join()
            return self.done

    class AsyncConsumer:
        def __init__(self):
            self.jobs, self.done = asyncio.Queue(), []
            self.task = asyncio.create_task(self.consume())

        async def consume(self):
            while True:
                self.done.append(await asyncio.sleep(JOB_S, await self.jobs.get()))
                self.jobs.task_done()

        async def fill(self):
            for job in range(JOBS):
                self.jobs.put_nowait(job)

        async def check(self):
            await self.jobs.join()
            return self.done

    class Pooled:
        def __init__(self):
            self.pool, self.done = ThreadPoolExecutor(1), []

        def fill(self):
            for job in range(JOBS):
                self.pool.submit(lambda job: (time.sleep(JOB_S), self.done.append(job)), job)

        def check(self):
            return self.done

    assert after_a_move(rollout, Consumer, AsyncConsumer, Pooled) == [list(range(JOBS))] * 3
    assert len(log.lines()) == JOBS


def test_a_lock_keeps_a_background_worker_from_a_state_that_is_saved_or_restored(rollout):
    class Ticker:
        def __init__(self):
            self.count, self.ticks, self.lock = 0, [], threading.Lock()
            threading.Thread(target=self.tick, daemon=True).start()
            eventually(self.lock.locked)

        def tick(self):
            while True:
                with self.lock:
                    count = self.count
                    time.sleep(10 * JOB_S)
                    self.count = count + 1
                    self.ticks.append(count)
                time.sleep(JOB_S / 10)

        def fill(self):
            eventually(lambda: self.count > 2)

        def check(self):
            with self.lock:
                return self.count > 2 and self.ticks == list(range(self.count))

    class AsyncTicker:
        def __init__(self):
            self.is_filled, self.lock = False, asyncio.Lock()
            self.task = asyncio.create_task(self.tick())

        async def tick(self):
            while True:
                async with self.lock:
                    await asyncio.sleep(JOB_S)

        async def fill(self):
            self.is_filled = True

        async def check(self):
            return self.is_filled

    assert after_a_move(rollout, Ticker, AsyncTicker) == [True, True]


def test_a_thread_that_a_move_would_stop_for_good_is_named_and_the_hooks_get_the_queue(
    rollout, log
):
    class Lazy:
        def __init__(self):
            self.thread = threading.Thread(target=threading.Event().wait, daemon=True)
            self.jobs = queue.Queue()

        def fill(self):
            self.thread.start(), self.jobs.put("job")

        def check(self):
            pass

        def __ray_shutdown__(self):
            log.add(self.jobs.get_nowait())

    with pytest.raises(ActorDiedError, match=r"'thread' holds a thread .* still running"):
        after_a_move(rollout, Lazy, deadline_s=15)
    assert log.wait_for(1) == ["job"]


@shoal.remote(max_restarts=1, **ON_A_WORKER)
class Helper:
    def __init__(self):
        self.count = 0

    async def add(self):
        self.count += 1
        return self.count

    async def wait_for(self, _other):
        await asyncio.Event().wait()


class Team:
    def fill(self):
        shoal.get(self.helper.add.remote())

    def check(self):
        return shoal.get(self.helper.add.remote())


def living(rows):
    return [row for row in rows if row.state not in ("DEAD", "REMOVED")]


def test_the_actors_and_groups_that_a_constructor_makes_again_do_not_stay(rollout):
    class Unnamed(Team):
        name = ""

        def __init__(self):
            self.group = placement_group([{"worker": 0.1}], name=self.name)
            shoal.get(self.group.ready())
            inside = PlacementGroupSchedulingStrategy(self.group)
            self.helper = Helper.options(scheduling_strategy=inside).remote()

    class Named(Unnamed):
        name = "group"

    class Looping(Team):
        def __init__(self):
            self.helper, other = Helper.remote(), Helper.remote()
            shoal.get([self.helper.__ray_ready__.remote(), other.__ray_ready__.remote()])
            other.wait_for.options(max_task_retries=1).remote(self.helper)

    class Renewed(Unnamed):
        def __getstate__(self):
            return {}

    classes = Unnamed, Named, Looping, Renewed
    actors = [shoal.remote(movable=True, **ON_A_WORKER)(cls).remote() for cls in classes]
    shoal.get([actor.fill.remote() for actor in actors])
    rollout.roll(deadline_s=6)
    assert shoal.get([each.check.remote() for each in actors], timeout=PATIENCE_S) == [2, 2, 2, 1]
    eventually(lambda: len(living(state.list_actors())) == len(actors) + 5)
    assert len(living(state.list_placement_groups())) == 4  # two are `Renewed`'s


def test_a_constructor_that_waits_for_the_room_of_its_first_actors_holds_up_no_move(rollout):
    class WaitsForActor(Team):
        def __init__(self):
            self.helper = Helper.options(num_cpus=3).remote()
            shoal.get(self.helper.__ray_ready__.remote())

    class WaitsForGroup(Team):
        def __init__(self):
            self.group, self.helper = placement_group([{"worker": 0.6}]), Helper.remote()
            shoal.get(self.group.ready())

    assert after_a_move(rollout, WaitsForActor, WaitsForGroup) == [2, 2]
    assert len(living(state.list_placement_groups())) == 1


def test_an_actor_moves_without_a_constructor_that_fails_unless_that_did_more(rollout, tmp_path):
    @shoal.remote(lifetime="detached", max_restarts=1, **ON_A_WORKER)
    class Served:
        def __init__(self, weights):
            self.weights, self.lock = weights.copy(), asyncio.Lock()

        async def step(self):
            async with self.lock:
                self.weights += 1
            return self.weights[0]

    @shoal.remote(lifetime="detached", max_restarts=1, **ON_A_WORKER)
    class Once:
        def __init__(self, deed):
            (tmp_path / deed).mkdir()
            if deed == "thread":
                threading.Thread(target=threading.Event().wait, daemon=True).start()
            else:
                type(self).shared = 1

    served = Served.options(name="served").remote(shoal.put(np.zeros(50_000)))
    needy = [Once.options(name=deed).remote(deed) for deed in ("thread", "shared")]
    shoal.get([served.step.remote(), *(each.__ray_ready__.remote() for each in needy)])
    shoal.shutdown()
    shoal.init(rollout.cluster.address, namespace="drains")
    needy = {deed: shoal.get_actor(deed) for deed in ("thread", "shared")}
    for count in (2, 3):
        rollout.roll()
        assert shoal.get(shoal.get_actor("served").step.remote(), timeout=PATIENCE_S) == count
    for deed, actor in needy.items():
        with pytest.raises(ActorDiedError, match=rf"(?s)FileExistsError.*{deed}"):
            shoal.get(actor.__ray_ready__.remote())
    told = [each.message for each in state.list_cluster_events() if each.kind == "ACTOR_NOT_SAVED"]
    reasons = re.findall(r"as it (.*)\. When that ran again", "\n".join(told))
    assert sorted(reasons) == ["sets 'shared', which is not the instance's", "starts a thread"]


def test_an_actor_that_loses_its_state_makes_its_actors_anew_under_their_names(rollout):
    @shoal.remote(max_restarts=1, **ON_A_WORKER)
    class Parent(Team):
        def __init__(self, name):
            self.helper, self.other = Helper.options(name=name).remote(), Helper.remote()

        def share(self):
            shoal.get([self.helper.add.remote(), self.other.add.remote()])
            return os.getpid(), self.helper

        def open(self, path):
            self.file = open(path, "w+")  # noqa: SIM115

    class Unloadable:
        def __reduce__(self):
            return int, ("no number",)

    parents = {name: Parent.remote(name) for name in ("crashed", "unsaved", "unloadable")}
    shoal.get(parents["unsaved"].open.remote(os.devnull))
    spoil = parents["unloadable"].__ray_call__.remote(lambda self: setattr(self, "x", Unloadable()))
    shoal.get(spoil)
    kept = shoal.get([each.share.remote() for each in parents.values()])
    rollout.roll()
    pid, _ = shoal.get(parents["crashed"].share.remote(), timeout=PATIENCE_S)
    os.kill(pid, signal.SIGKILL)
    for name, parent in parents.items():
        check = parent.check.options(max_task_retries=1).remote()
        assert shoal.get(check, timeout=PATIENCE_S) == 1, name
        assert shoal.get(shoal.get_actor(name).add.remote()) == 2
    eventually(lambda: len(living(state.list_actors())) == 3 * len(kept))


def test_a_state_is_saved_in_time_for_a_deadline_that_is_brought_forward(rollout):
    class Busy:
        def __init__(self):
            self.pool, self.is_filled = ThreadPoolExecutor(1), False

        async def fill(self):
            self.is_filled = bool([self.pool.submit(time.sleep, 0.1) for _ in range(1000)])

        async def wait(self):
            await asyncio.Event().wait()

        async def check(self):
            return self.is_filled

    actor = shoal.remote(movable=True, **ON_A_WORKER)(Busy).remote()
    actor.wait.options(max_task_retries=1).remote()
    shoal.get(actor.fill.remote())
    leaving = rollout.begin()
    shoal.get(actor.check.remote())
    session.backend.ask(DrainNode(bytes.fromhex(leaving.node_id), 5))
    await_end(leaving)
    assert shoal.get(actor.check.remote(), timeout=PATIENCE_S)


def test_actors_that_call_each_other_back_move_under_load_with_no_call_cancelled(rollout):
    @shoal.remote(movable=True, **ON_A_WORKER)
    class Player:
        async def play(self, other, own, turns):
            await asyncio.sleep(JOB_S)
            return turns and 1 + await other.play.remote(own, other, turns - 1)

    first, second = Player.remote(), Player.remote()
    refs = [first.play.remote(second, first, 3)]
    shoal.get(refs)
    leaving, _ = rollout.node, rollout.add()
    while leaving.any_processes_alive():
        refs.append(first.play.remote(second, first, 3))
        time.sleep(JOB_S)
        if len(refs) == 10:
            session.backend.ask(DrainNode(bytes.fromhex(leaving.node_id), PATIENCE_S))
    assert set(shoal.get(refs, timeout=PATIENCE_S)) == {3}
