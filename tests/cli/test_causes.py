"""`shoal explain` finds deadlocks and slow tasks."""

import asyncio
import ctypes
import time

import pytest

import shoal
from commands import run, run_json
from programs import start_script
from shoal.model import short_ids
from shoal.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from steering import eventually


def causes(kind, *about):
    found = run_json("explain", *about)
    return [each for each in (found["causes"] if about else found) if each["kind"] == kind]


def lines_of(cause):
    return [step["code"] for step in cause["steps"] if step["code"]]


@pytest.fixture
def ended(local):
    """The actors and tasks in this list are ended after the test."""
    things = []
    yield things
    for each in things:
        if isinstance(each, shoal.ObjectRef):
            shoal.cancel(each, force=True)
        else:
            shoal.kill(each)
    eventually(lambda: shoal.available_resources().get("CPU") == 4)


@shoal.remote
class Peer:
    def __init__(self, first=None):
        if first:
            shoal.get(first[0].remote())

    def ask(self, other, me):
        return shoal.get(other.ask_back.remote(me))

    def ask_back(self, other):
        return shoal.get(other.answer.remote())

    def ask_either(self, me, others):
        return shoal.wait([me.answer.remote(), *others])

    def ask_for_a_while(self, me):
        return shoal.get(me.answer.remote(), timeout=600)

    def ask_by_future(self, me):
        return me.answer.remote().future().result()

    def read_stream(self, me):
        return next(me.stream.remote())

    def ask_through_task(self, me):
        return shoal.get(hold.remote(me.answer.remote()))

    def run(self, function):
        return shoal.get(function.remote())

    def stream(self):
        yield 1

    def answer(self):
        return 1


@shoal.remote
class AsyncPeer:
    async def ask(self, me):
        return await me.answer.remote()

    async def ask_gathered(self, me):
        return await asyncio.gather(me.answer.remote(), me.answer.remote())

    async def ask_with_patience(self, me):
        return await asyncio.wait_for(me.answer.remote(), 600)

    async def ask_first(self, me):
        calls = [me.answer.remote().as_future() for _ in range(2)]
        await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)

    async def block(self, me):
        return shoal.get(me.answer.remote())

    async def answer(self):
        return 1


@shoal.remote
def hold(gate=None):
    gate and gate.wait()


def test_two_actors_that_wait_on_each_other_are_named_with_their_lines(ended):
    ended += [Peer.options(name="left").remote(), Peer.options(name="right").remote()]
    left, right = ended
    blocked = hold.remote(left.ask.remote(right, left))
    (cause,) = eventually(lambda: causes("deadlock"))
    assert [step["text"] for step in cause["steps"]] == [
        "Call Peer.ask of actor left waits for Peer.ask_back.",
        "Call Peer.ask_back of actor right waits for Peer.answer.",
        "Call Peer.answer of actor left is in line behind Peer.ask, as its actor runs one call at "
        "a time.",
    ]
    text = run("explain")
    assert "Deadlock: Peer.ask, Peer.ask_back" in text
    assert f'File "{__file__}", line' in text
    assert "return shoal.get(other.ask_back.remote(me))" in text
    for about in (blocked.hex(), right._actor_id.hex()):
        assert len(causes("deadlock", about)) == 1
    assert not causes("deadlock", shoal.put(1).hex())


def test_each_way_of_waiting_is_followed(ended):
    ways = {
        Peer: ["ask_for_a_while", "ask_by_future", "read_stream", "ask_through_task"],
        AsyncPeer.options(max_concurrency=1): [
            "ask",
            "ask_gathered",
            "ask_with_patience",
            "ask_first",
        ],
        AsyncPeer: ["block"],
    }
    calls = {}
    for cls, methods in ways.items():
        for method in methods:
            ended.append(actor := cls.remote())
            calls[method] = getattr(actor, method).remote(actor)
    found = {}
    for method, ref in calls.items():
        (found[method],) = eventually(lambda ref=ref: causes("deadlock", ref.hex()))
        assert found[method]["steps"][0]["function"] == method
    timed = {method for method, cause in found.items() if "timeout" in cause["advice"]}
    assert timed == {"ask_for_a_while", "ask_with_patience"}
    assert "blocks its event loop" in found["block"]["reason"]
    unnamed = short_ids.of_object(ended[-1]._actor_id.binary())
    assert found["block"]["reason"].startswith(f"Call AsyncPeer.block of actor {unnamed} waits")
    assert "Task hold needs the result of Peer.answer" in found["ask_through_task"]["reason"]
    assert "4 more deadlocks" in run("explain")


def test_a_cycle_with_a_way_out_is_no_deadlock(ended, gate):
    ended.append(peer := Peer.remote())
    ref = peer.ask_either.remote(peer, [hold.remote(gate)])
    # Until it has begun to wait, the call is its own root.
    eventually(lambda: [each["name"] for each in causes("slow task", ref.hex())] == ["hold"])
    assert "waits for hold and 1 more" in run("explain", ref.hex())
    assert not causes("deadlock")
    gate.open()
    shoal.get(ref)


def test_a_deadlock_over_resources_names_their_holder(ended):
    ended.append(peer := Peer.options(num_cpus=3).remote())
    ref = peer.run.remote(hold.options(num_cpus=2))
    (cause,) = eventually(lambda: causes("deadlock", ref.hex()))
    assert 'Task hold waits for {"CPU": 2.0}' in cause["reason"]
    assert "is held by actor Peer" in cause["reason"]


def test_a_constructor_can_use_up_the_group_that_it_waits_for(ended):
    group = shoal.util.placement_group([{"CPU": 1}])
    inside = {"num_cpus": 1, "scheduling_strategy": PlacementGroupSchedulingStrategy(group)}
    ended.append(peer := Peer.options(**inside).remote([hold.options(**inside)]))
    ref = peer.answer.remote()
    (cause,) = eventually(lambda: causes("deadlock", ref.hex()))
    assert cause["name"] == "Peer.__init__"
    assert lines_of(cause) == ["shoal.get(first[0].remote())"]
    shoal.util.remove_placement_group(group)


def test_a_task_that_lends_its_cpu_is_in_no_deadlock(ended, gate):
    @shoal.remote(num_cpus=4)
    def parent():
        return shoal.get([hold.options(num_cpus=4).remote(gate) for _ in range(2)])

    ref = parent.remote()
    (cause,) = eventually(lambda: [c for c in causes("slow task", ref.hex()) if c["held_up"] == 2])
    assert cause["name"] == "hold"
    assert not causes("deadlock")
    gate.open()
    shoal.get(ref)


def test_a_task_that_holds_the_gil_is_named_with_its_line(ended, log):
    @shoal.remote
    def spin():
        log.add()
        ctypes.PyDLL(None).sleep(600)

    ended.append(ref := spin.remote())
    log.wait_for(1)
    (cause,) = eventually(lambda: causes("slow task"))
    assert cause["id"] == ref.hex()
    assert "Task spin holds the GIL" in cause["reason"]
    assert lines_of(cause) == ["ctypes.PyDLL(None).sleep(600)"]
    assert cause["advice"] == f"For more: shoal stack {short_ids.of_object(ref.binary())}"


def test_one_straggler_among_a_thousand_is_traced_from_the_driver(local, tmp_path):
    source = """
        import sys, time, shoal
        shoal.init(sys.argv[1])

        @shoal.remote
        def work(number):
            if number == 617:
                time.sleep(600)

        shoal.get([work.remote(number) for number in range(1000)])
        """
    address = shoal.get_runtime_context().gcs_address
    with start_script(tmp_path, source, address) as driver:
        try:
            while not (found := [c for c in causes("slow task") if "999 others" in c["reason"]]):
                assert driver.poll() is None, driver.stderr.read()
                time.sleep(0.2)
        finally:
            driver.kill()
    assert lines_of(*found) == [
        "shoal.get([work.remote(number) for number in range(1000)])",
        "time.sleep(600)",
    ]
