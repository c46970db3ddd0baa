"""What others hold outlives a worker that ends by plan, and is still freed."""

import ctypes
import os
import signal

import cloudpickle
import numpy as np
import psutil
import pytest

import shoal
from shoal import exceptions
from shoal.util import placement_group, state
from shoal.util.memory import store_totals
from shoal.util.state.client import StateClient
from steering import PATIENCE_S, eventually, is_alive

pytestmark = pytest.mark.usefixtures("local")
LARGE = 50_000


@shoal.remote
def call(function, *args):
    return function(*args)


@shoal.remote
class Caller:
    def call(self, function, *args):
        return function(*args)

    def exit(self):
        shoal.actor.exit_actor()


@pytest.fixture(params=["max_calls", "exit_actor", "last handle"])
def run_and_end(request):
    """Gives what a function returns, once the process that ran it has gone."""

    def run(function):
        def with_pid():
            return os.getpid(), function()

        if request.param == "max_calls":
            pid, result = shoal.get(shoal.remote(max_calls=1)(with_pid).remote())
        else:
            actor = Caller.remote()
            pid, result = shoal.get(actor.call.remote(with_pid))
            if request.param == "exit_actor":
                actor.exit.remote()
            else:
                del actor
        eventually(lambda: not is_alive(pid))
        return result

    return run


def test_values_and_nested_references_outlive_their_owner_and_are_then_freed(run_and_end):
    def make():
        inner = shoal.put(np.full(LARGE, 7))
        return [shoal.put({"inner": inner}), shoal.put("small" * 1000)]

    outer, small = run_and_end(make)
    assert shoal.get(small) == "small" * 1000
    # A process that has never heard of the owner finds it too.
    read = Caller.remote().call.remote(lambda box: int(shoal.get(box["inner"])[0]), outer)
    assert shoal.get(read) == 7
    del outer, small, read
    eventually(lambda: not state.list_objects())
    eventually(lambda: not store_totals(StateClient.find(None).source()).objects)


def test_unfinished_tasks_go_on_and_run_once(run_and_end, gate, log):
    def make():
        captured = shoal.put(np.full(LARGE, 2))
        first = call.remote(lambda: (log.add("first"), gate.wait(), 20)[2])
        log.wait_for(1)

        @shoal.remote(max_retries=0)
        def second(number):
            log.add("second")
            return number + int(shoal.get(captured)[0])

        return [second.remote(first)]

    (result,) = run_and_end(make)
    assert state.get_task(result.task_id().hex()).state == "PENDING_ARGS_AVAIL"
    assert "waits for its argument" in shoal.explain(result)
    gate.open()
    assert shoal.get(result) == 22
    assert log.lines() == ["first", "second"]


def test_an_heir_retries_a_task(run_and_end, gate, log):
    def crash_once():
        log.add()
        gate.wait()
        return len(log.lines()) > 1 or os._exit(1)

    (result,) = run_and_end(lambda: [call.remote(crash_once)])
    gate.open()
    assert shoal.get(result) is True


def test_an_actor_outlives_its_creator_and_ends_with_its_last_handle(run_and_end):
    child = run_and_end(lambda: Caller.options(max_restarts=1).remote())
    pid = shoal.get(child.call.remote(os.getpid))
    del child
    eventually(lambda: not is_alive(pid))


def test_a_group_s_ready_reference_outlives_its_owner(run_and_end):
    hog = placement_group([{"CPU": 3}])
    assert hog.wait(PATIENCE_S)
    group, ready = run_and_end(lambda: (each := placement_group([{"CPU": 2}]), each.ready()))
    shoal.util.remove_placement_group(hog)
    shoal.get(ready)
    shoal.util.remove_placement_group(group)


def test_an_error_is_kept_for_its_reader_and_not_reported(run_and_end, capfd):
    def make():
        shoal.wait([failed := call.remote(lambda: 1 / 0)])
        return [failed]

    (failed,) = run_and_end(make)
    with pytest.raises(ZeroDivisionError):
        shoal.get(failed)
    assert "Unhandled error" not in capfd.readouterr().err


def test_what_no_one_else_can_reach_ends_with_an_actor(gate, log):
    def make():
        forever = lambda: (log.add(os.getpid()), gate.wait())  # noqa: E731
        child = Caller.remote()
        Caller.kept = child, child.call.remote(forever), call.remote(forever)
        log.wait_for(2)
        return [shoal.put(np.zeros(LARGE))]

    actor = Caller.remote()
    (kept,) = shoal.get(actor.call.remote(make))
    actor.exit.remote()
    eventually(lambda: not any(is_alive(int(pid)) for pid in log.lines()))
    assert len(shoal.get(kept)) == LARGE


@pytest.mark.parametrize("helper", ["child", "task"])
def test_what_an_actor_s_helper_has_made_outlives_them_both(helper, gate, log):
    def make_and_stay(keeper):
        keeper.call.remote(lambda box: setattr(os, "box", box), [shoal.put(np.zeros(LARGE))])
        log.add(os.getpid())
        gate.wait()

    def delegate(keeper):
        run = Caller.remote().call if helper == "child" else call
        Caller.kept = run, run.remote(make_and_stay, keeper)

    actor, keeper = Caller.remote(), Caller.remote()
    shoal.get(actor.call.remote(delegate, keeper))
    (pid,) = map(int, log.wait_for(1))
    (made,) = eventually(lambda: shoal.get(keeper.call.remote(lambda: vars(os).get("box"))))
    del actor
    eventually(lambda: not is_alive(pid))
    reader = Caller.remote()
    assert shoal.get(reader.call.remote(lambda box: len(shoal.get(box[0])), [made])) == LARGE


def test_an_argument_outlives_an_actor_that_has_passed_it_on_and_exited(gate):
    def pass_on(other):
        other.call.remote(lambda box: setattr(os, "seen", len(shoal.get(box[0]))), [put()])
        shoal.actor.exit_actor()

    def put():
        return shoal.put(np.zeros(LARGE))

    sender, receiver = Caller.remote(), Caller.remote()
    pid = shoal.get(sender.call.remote(os.getpid))
    receiver.call.remote(gate.wait)
    sender.call.remote(pass_on, receiver)
    eventually(lambda: not is_alive(pid))
    gate.open()
    assert (
        eventually(lambda: shoal.get(receiver.call.remote(lambda: vars(os).get("seen")))) == LARGE
    )


def test_a_reference_that_a_task_has_pickled_outlives_its_worker():
    @shoal.remote(max_calls=1)
    def make():
        return os.getpid(), cloudpickle.dumps(shoal.put(np.zeros(LARGE)))

    pid, data = shoal.get(make.remote())
    eventually(lambda: not is_alive(pid))
    assert len(shoal.get(cloudpickle.loads(data))) == LARGE
    shoal.shutdown()  # it is kept until its job ends


def test_a_borrower_that_is_stuck_holds_up_no_other(gate, log):
    def hold(box):
        log.add(os.getpid())
        os.kill(os.getpid(), signal.SIGSTOP)
        return len(shoal.get(box[0]))

    owner, slow = Caller.remote(), Caller.remote()
    box = shoal.get(owner.call.remote(lambda: [call.remote(lambda: (gate.wait(), "abc")[1])]))
    shoal.get(slow.call.remote(lambda box: setattr(os, "box", box), box))
    late = slow.call.remote(hold, box)
    (pid,) = map(int, log.wait_for(1))
    eventually(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    owner.exit.remote()
    eventually(lambda: len({row.pid for row in state.list_workers() if row.is_alive}) > 3)
    gate.open()
    assert shoal.get(box[0], timeout=PATIENCE_S) == "abc"
    os.kill(pid, signal.SIGCONT)
    assert shoal.get(late) == 3


@pytest.mark.parametrize("end", [shoal.kill, lambda actor: actor.call.remote(ctypes.string_at, 0)])
def test_a_killed_owner_takes_its_objects_along(end, gate):
    actor = Caller.remote()
    (ref,) = shoal.get(actor.call.remote(lambda: [call.remote(gate.wait)]))
    end(actor)
    with pytest.raises(exceptions.OwnerDiedError):
        shoal.get(ref)


def test_a_killed_heir_takes_its_objects_and_actors_along(gate):
    @shoal.remote(max_calls=1)
    def make():
        return os.getpid(), call.remote(gate.wait), Caller.remote()

    pid, ref, child = shoal.get(make.remote())
    eventually(lambda: not is_alive(pid))
    rows = state.list_objects(filters=[("object_id", "=", ref.hex())])
    (heir,) = [row.pid for row in rows if row.type == "WORKER"]
    os.kill(heir, signal.SIGKILL)
    with pytest.raises(exceptions.OwnerDiedError):
        shoal.get(ref)
    with pytest.raises(exceptions.ActorDiedError, match="its owner"):
        eventually(lambda: not shoal.get(child.call.remote(os.getpid)))


def test_a_long_chain_of_tasks_is_handed_over(gate):
    @shoal.remote(max_calls=1)
    def make():
        add = shoal.remote(lambda number: number + 1)
        ref = call.remote(lambda: (gate.wait(), 0)[1])
        for _ in range(5000):
            ref = add.remote(ref)
        return os.getpid(), ref

    pid, ref = shoal.get(make.remote())
    eventually(lambda: not is_alive(pid))
    gate.open()
    assert shoal.get(ref) == 5000
