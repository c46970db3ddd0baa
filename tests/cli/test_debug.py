"""`breakpoint()`, post-mortems and `shoal debug`."""

import asyncio
import sys

import pytest

import shoal
from commands import run, run_json
from shoal.exceptions import ActorDiedError, TaskCancelledError
from steering import eventually

POST_MORTEM = {"env_vars": {"SHOAL_DEBUG_POST_MORTEM": "1"}}


def held(count=1):
    eventually(lambda: len(run_json("debug")) == count)
    return run_json("debug")


@shoal.remote
def double(number):
    breakpoint()
    doubled = 2 * number
    return doubled


@shoal.remote
class Counter:
    def __init__(self, step=1):
        self.step = 1 // step

    def add(self, number):
        breakpoint()
        return number + self.step

    def is_traced(self):
        return sys.gettrace() is not None


def test_a_task_waits_at_its_breakpoint_and_can_be_left_and_changed(local):
    ref = double.remote(4)
    (stop,) = held()
    assert (stop["task_id"], stop["function"], stop["file"]) == (ref.hex(), "double", __file__)
    assert "Task double is held for `shoal debug`" in run("explain")
    text = run("debug", typed="p number + 100\nwhere\np '\\x1b[2J'\nprint('\\x1b[2J')\n")
    assert "104" in text and "still held" in text
    assert "invoker.py" not in text and "\x1b" not in text
    assert "104" in run("debug", stop["id"], typed="number = 10\ncontinue\n")
    assert shoal.get(ref) == 20
    assert run("debug") == "Nothing is held for a debugger.\n"
    assert "has the id" in run("debug", stop["id"], status=1)


@pytest.mark.parametrize("typed", ["next\n" * 4, "break self.is_traced\ncontinue\n"])
def test_the_debugger_ends_with_the_call(local, typed):
    counter = Counter.remote()
    ref = counter.add.remote(1)
    held()
    assert "let the task go" in run("debug", typed=typed)
    assert shoal.get([ref, counter.is_traced.remote()]) == [2, False]


def test_a_coroutine_is_stepped_over_its_awaits(local):
    @shoal.remote
    class Sleeper:
        async def nap(self):
            breakpoint()
            await asyncio.sleep(0.01)
            woke = "yes"
            return woke

    sleeper = Sleeper.remote()
    ref = sleeper.nap.remote()
    line = held()[0]["line"]
    assert "'yes'" in run("debug", typed=f"until {line + 3}\np woke\ncontinue\n")
    assert shoal.get(ref) == "yes"


def test_several_are_listed_and_a_cancel_or_quit_ends_one(local):
    first, second = double.remote(1), double.remote(2)
    assert all(each["id"] in run("debug") for each in held(2))
    shoal.cancel(first)
    with pytest.raises(TaskCancelledError):
        shoal.get(first)
    run("debug", second.hex(), typed="quit\n")
    with pytest.raises(Exception, match="BdbQuit"):
        shoal.get(second)
    held(0)


def test_breakpoints_can_be_turned_off(local):
    off = {"env_vars": {"PYTHONBREAKPOINT": "0"}}
    assert shoal.get(double.options(runtime_env=off).remote(1)) == 2


def test_a_failure_is_held_once_where_it_was_raised(local):
    @shoal.remote
    def divide(by):
        return 1 / by

    @shoal.remote(runtime_env=POST_MORTEM)
    def outer():
        return shoal.get(divide.remote(0))

    ref = outer.remote()
    (stop,) = held()
    assert (stop["name"], stop["error"]) == ("divide", "ZeroDivisionError: division by zero")
    assert "'by', 0" in run("debug", typed="p 'by', by\ncontinue\n")
    with pytest.raises(ZeroDivisionError):
        shoal.get(ref)
    broken = Counter.options(runtime_env=POST_MORTEM).remote(0)
    assert held()[0]["name"] == "Counter.__init__"
    run("debug", typed="quit\n")
    with pytest.raises(ActorDiedError, match="ZeroDivisionError"):
        shoal.get(broken.is_traced.remote())


def test_ray_s_set_trace_is_a_breakpoint_that_an_actor_s_cancel_ends(local):
    @shoal.remote
    class Tracer:
        def trace(self):
            from shoal.compat.private.debugger import set_trace

            set_trace()

    tracer = Tracer.remote()
    ref = tracer.trace.remote()
    assert held()[0]["function"] == "trace"
    shoal.cancel(ref)
    with pytest.raises(TaskCancelledError):
        shoal.get(ref)
    held(0)
