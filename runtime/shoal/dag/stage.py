"""A compiled graph inside one of its actors: a thread that reads, calls and writes.

The public functions are called through `__ray_call__`, so each is given the actor's instance.
"""

from __future__ import annotations

import os
import threading
import traceback
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from shoal.dag.plan import Program, Step
from shoal.experimental.channel.ends import Outlet, UnreadableValue, encode
from shoal.experimental.channel.hub import Hub, current_hub
from shoal.experimental.channel.joining import join
from shoal.experimental.channel.ring import BROKEN, CLOSED, closed_error
from shoal.experimental.channel.spec import ChannelSpec
from shoal.model import ids
from shoal.model.errors import AsyncioActorExit, RayChannelError, RayError
from shoal.worker.remote_errors import describe, pack_error, unpack_error

if TYPE_CHECKING:
    import asyncio

_threads: dict[bytes, threading.Thread] = {}


class Failure:
    """Takes the place of a stage's result, and of every result that depends on it."""

    def __init__(self, error: BaseException, name: str, ip: str) -> None:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        text = describe(error.with_traceback(frames), name, ip)
        self._failed, cause = pack_error(error, name, text)
        self._refs = cause.refs
        self.step, self.text = name, text

    def error(self) -> RayError:
        return unpack_error(self._failed)


def locate(_instance: object) -> ids.ProcessId:
    return current_hub().id


def open_outlets(_instance: object, specs: list[ChannelSpec]) -> None:
    hub = current_hub()
    for spec in specs:
        hub.create(spec)


def start(instance: object, graph: bytes, program: Program, specs: dict[int, ChannelSpec]) -> None:
    stage = _Stage(current_hub(), instance, graph, program, specs)
    _threads[graph] = thread = threading.Thread(target=stage.run, name="shoal-graph", daemon=True)
    thread.start()


def stop(_instance: object, graph: bytes, reason: str, patience_s: float) -> bool:
    """Whether the loop has ended. A method that is running is not interrupted."""
    current_hub().end_graph(graph, CLOSED, reason)
    if (thread := _threads.get(graph)) is not None:
        thread.join(patience_s)
    return graph not in _threads


def moved(actor_id: bytes) -> str:
    """Why a graph has ended."""
    return f"actor {actor_id.hex()} was moved off a draining node, without its graph"


class _Stage:
    def __init__(
        self,
        hub: Hub,
        instance: object,
        graph: bytes,
        program: Program,
        specs: dict[int, ChannelSpec],
    ) -> None:
        self._hub = hub
        self._graph = graph
        self._ip = ids.ip_of(hub.id)
        self._constants = program.constants
        self._steps = [
            (
                step,
                [(number, join(hub, specs[number], None).read) for number in step.reads],
                self._method(instance, step.method),
                [(number, self._outlet(specs.get(number))) for number in step.results],
            )
            for step in program.steps
        ]
        self._is_leaving = False
        assert hub.execution.inbox is not None
        self._before_moving = hub.execution.inbox.before_moving
        self._before_moving.add(self._leave)

    def _leave(self) -> bool:
        """The instance may be saved only between two steps, and no step may follow."""
        actor = self._hub.execution.actor
        if actor is not None and not self._is_leaving:
            self._is_leaving = True
            for endpoint in self._hub.all_endpoints():
                if endpoint.spec.graph == self._graph:
                    self._hub.end_soon(endpoint, moved(actor.id))
        return False  # it is asked no more once the loop has ended

    def _outlet(self, spec: ChannelSpec | None) -> Outlet | None:
        if spec is None:
            return None
        if (endpoint := self._hub.endpoints.get(spec.id)) is None:
            raise closed_error(self._hub.why_ended(spec.id) or "its graph has ended")
        return endpoint.outlet

    def _method(self, instance: object, name: str) -> Callable[..., Any]:
        method: Callable[..., Any]
        method = partial(_apply, instance) if name == "__ray_call__" else getattr(instance, name)
        actor = self._hub.execution.actor
        if actor is None or not actor.is_async:
            return method
        import asyncio

        return partial(_call_on_loop, asyncio.get_running_loop(), method)

    def run(self) -> None:
        reason = f"the loop in process {os.getpid()} at {self._ip} has ended"
        try:
            self._loop()
        except RayChannelError as error:
            reason = str(error).removeprefix("Channel closed: ").rstrip(".")
        except (SystemExit, AsyncioActorExit):
            exit_actor = self._hub.execution.exit_actor
            assert exit_actor is not None
            exit_actor()
        except BaseException as error:
            traceback.print_exc()
            reason += f" with {error!r}"
        finally:
            self._hub.end_graph(self._graph, BROKEN, reason)
            self._steps.clear()
            del _threads[self._graph]
            self._before_moving.remove(self._leave)

    def _loop(self) -> None:
        result: Any
        while True:
            values, any_failed = self._constants.copy(), False
            value_of = values.__getitem__
            for step, reads, method, outlets in self._steps:
                for number, read in reads:
                    try:
                        result = read(None)
                    except UnreadableValue as error:
                        result = Failure(error, step.name, self._ip)
                    if type(result) is Failure:
                        any_failed = True
                    values[number] = result
                if not any_failed or (result := _failed_argument(step, values)) is None:
                    try:
                        if step.kwargs:
                            keywords = zip(step.kwargs, map(value_of, step.kwargs.values()))  # noqa: B905
                            result = method(*map(value_of, step.args), **dict(keywords))
                        else:
                            result = method(*map(value_of, step.args))
                    except (SystemExit, AsyncioActorExit):
                        raise
                    except BaseException as error:
                        result = Failure(error, step.name, self._ip)
                if len(outlets) == 1:
                    any_failed |= self._give(step, values, outlets[0], result)
                else:
                    any_failed |= self._give_each(step, values, outlets, result)
            result = keywords = None  # type: ignore[assignment]  # an idle graph holds no value

    def _give(
        self, step: Step, values: dict[int, Any], place: tuple[int, Outlet | None], result: Any
    ) -> bool:
        """Returns whether it is a failure."""
        number, outlet = place
        values[number] = result
        if outlet is not None:
            try:
                encoded = encode(result)
            except Exception as error:
                encoded = encode(Failure(error, step.name, self._ip))
            outlet.write(encoded, None)
        return type(result) is Failure

    def _give_each(
        self,
        step: Step,
        values: dict[int, Any],
        places: list[tuple[int, Outlet | None]],
        whole: Any,
    ) -> bool:
        count = len(places)
        try:
            results = [whole] * count if type(whole) is Failure else list(whole)
            if len(results) != count:
                raise ValueError(f"It returned {len(results)} values, and num_returns is {count}.")
        except Exception as error:
            results = [Failure(error, step.name, self._ip)] * count
        return max(map(partial(self._give, step, values), places, results))


def _failed_argument(step: Step, values: dict[int, Any]) -> Failure | None:
    arguments = (values[number] for number in (*step.args, *step.kwargs.values()))
    return next((each for each in arguments if type(each) is Failure), None)


def _apply(instance: object, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(instance, *args, **kwargs)


def _call_on_loop(
    loop: asyncio.AbstractEventLoop, method: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """An async actor's state belongs to its event loop, even in a method that is not async."""
    import asyncio

    async def call() -> tuple[Any, BaseException | None]:
        try:
            result = method(*args, **kwargs)
            return await result if asyncio.iscoroutine(result) else result, None
        except BaseException as error:
            return None, error

    result, error = asyncio.run_coroutine_threadsafe(call(), loop).result()
    if error is not None:
        raise error
    return result
