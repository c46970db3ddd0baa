"""A graph whose actors pass values straight to one another."""

from __future__ import annotations

import sys
import threading
import weakref
from typing import TYPE_CHECKING, Any, NoReturn

from shoal.bound_calls.node import DAGNode
from shoal.dag.context import DAGContext
from shoal.dag.deployment import STOP_PATIENCE_S, Deployment
from shoal.dag.plan import Plan
from shoal.dag.results import CompiledDAGFuture, CompiledDAGRef, Output
from shoal.dag.unread_failures import UnreadFailures
from shoal.experimental.channel.ends import encode
from shoal.experimental.channel.hub import current_hub
from shoal.experimental.channel.interface import check_count, check_timeout
from shoal.experimental.channel.joining import own_actor_id
from shoal.experimental.channel.ring import BROKEN, closed_error
from shoal.experimental.channel.shared_memory_channel import (
    MOST_BUFFERS,
    DriverProxy,
)
from shoal.model.errors import (
    RayCgraphCapacityExceeded,
    RayChannelError,
    RayChannelTimeoutError,
    RayError,
)

if TYPE_CHECKING:
    import asyncio

_TORN_DOWN = "its graph was torn down"


class CompiledDAG:
    DAGDriverProxyActor = DriverProxy

    def __init__(
        self,
        root: DAGNode,
        submit_timeout: float | None = None,
        buffer_size_bytes: int | None = None,
        enable_asyncio: bool = False,
        max_inflight_executions: int | None = None,
    ) -> None:
        defaults = DAGContext.get_current()
        if submit_timeout is None:
            submit_timeout = defaults.submit_timeout
        if buffer_size_bytes is None:
            buffer_size_bytes = defaults.buffer_size_bytes
        if max_inflight_executions is None:
            max_inflight_executions = defaults.max_inflight_executions
        self._most_in_flight = check_count(
            "_max_inflight_executions", max_inflight_executions, most=MOST_BUFFERS
        )
        buffer_bytes = check_count("_buffer_size_bytes", buffer_size_bytes)
        self._submit_timeout_s = check_timeout(submit_timeout)
        get_timeout_s = check_timeout(defaults.get_timeout)
        self._is_async = enable_asyncio
        self._turn: tuple[asyncio.AbstractEventLoop, asyncio.Lock] | None = None
        self._hub = hub = current_hub()
        self._plan = plan = Plan(root, own_actor_id(hub))
        self._deployment = deployment = Deployment(hub, plan, self._most_in_flight, buffer_bytes)
        self._finalizer = weakref.finalize(self, deployment.abandon)
        self._finalizer.atexit = False
        self._inputs = [(key, deployment.outlets[number]) for key, number in plan.inputs.items()]
        self._positions = 1 + max((key for key in plan.inputs if isinstance(key, int)), default=-1)
        self._keywords = {key for key in plan.inputs if isinstance(key, str)}
        unread = UnreadFailures()
        self._outputs = [Output(deployment, each, unread, get_timeout_s) for each in plan.outputs]
        self._lock = threading.Lock()
        self._submitted = 0
        self._room_until = 0  # no need to count what is in flight before this execution
        if enable_asyncio:
            for output in self._outputs:
                threading.Thread(target=output.collect, name="shoal-results", daemon=True).start()

    def execute(self, /, *args: Any, **kwargs: Any) -> Any:
        """Start an execution. Returns a reference, or a list of them for a MultiOutputNode."""
        if self._is_async:
            raise ValueError("This graph was compiled with enable_asyncio=True: use execute_async.")
        with self._lock:
            if self._submitted >= self._room_until:
                self._make_room()
            index = self._submitted
            self._submit(args, kwargs)
            # Made while the actors are already at work. No one reads this far without them.
            if self._plan.is_multiple:
                return [CompiledDAGRef(self, output, index) for output in self._outputs]
            return CompiledDAGRef(self, self._outputs[0], index)

    async def execute_async(self, /, *args: Any, **kwargs: Any) -> Any:
        """Start an execution, when there is room for it. Returns a future, or a list of them."""
        import asyncio

        if not self._is_async:
            raise ValueError("execute_async needs a graph compiled with enable_asyncio=True.")
        loop = asyncio.get_running_loop()
        if (turn := self._turn) is None or turn[0] is not loop:
            turn = self._turn = loop, asyncio.Lock()
        async with turn[1]:  # first come, first served, and only the first is woken
            while True:
                with self._lock:
                    oldest = self._submitted - self._most_in_flight
                    late = [each for each in self._outputs if not each.is_past(oldest)]
                    if not late:
                        index = self._submitted
                        futures = [CompiledDAGFuture(self, each, index) for each in self._outputs]
                        self._submit(args, kwargs)
                        break
                await late[0].wait_past(oldest)
        for output in self._outputs:
            output.fail_if_ended()
        return futures if self._plan.is_multiple else futures[0]

    def _make_room(self) -> None:
        oldest = self._submitted - self._most_in_flight
        for output in self._outputs:
            if output.position > oldest or self._deployment.is_stopped:
                continue
            weak = output.waiting.get(oldest)
            try:
                # A result that no one holds will never be asked for, so it is waited out here.
                output.read_through(oldest, 0.0 if weak and weak() else self._submit_timeout_s)
            except RayChannelTimeoutError:
                raise RayCgraphCapacityExceeded(
                    f"The graph has {self._most_in_flight} executions in flight, which is its "
                    "limit. Get a result first, or compile with a larger _max_inflight_executions."
                ) from None
        self._room_until = min([each.position for each in self._outputs]) + self._most_in_flight

    def _submit(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        keywords = self._keywords
        if len(args) != self._positions or ((kwargs or keywords) and kwargs.keys() != keywords):
            raise ValueError(
                f"The graph takes {self._positions} positional arguments and the keywords "
                f"{sorted(keywords)}, not {len(args)} and {sorted(kwargs)}."
            )
        given: Any = {**dict(enumerate(args)), **kwargs} if kwargs else args
        try:
            if len(inputs := self._inputs) == 1:
                key, outlet = inputs[0]
                outlet.write(encode(given[key]), None)
            elif inputs:  # all are encoded first, so that a bad argument starts nothing
                for outlet, encoded in [(outlet, encode(given[key])) for key, outlet in inputs]:
                    outlet.write(encoded, None)
            else:
                raise closed_error(_TORN_DOWN)
            self._submitted += 1
        except RayChannelError as error:
            raise self._deployment.explain(error) from None
        except BaseException as error:
            self._recover(error)
            raise

    def _recover(self, error: BaseException) -> None:
        """The graph goes on if every input of the execution was written, or none."""
        written = {outlet.writer.position for _, outlet in self._inputs}
        if len(written) == 1:
            self._submitted = written.pop()
        else:
            reason = f"{error!r} struck between the inputs of an execution"
            self._hub.end_graph(self._deployment.id, BROKEN, reason)

    def visualize(
        self,
        filename: str = "compiled_graph",
        format: str = "dot",
        view: bool = False,
        channel_details: bool = False,
    ) -> str:
        """The graph as text ("ascii") or as DOT. Any other format is also drawn, by Graphviz."""
        from shoal.dag import pictures

        if self._deployment.is_stopped:
            raise closed_error(_TORN_DOWN)
        hubs = self._deployment.hubs if channel_details else None
        if format == "ascii":
            return pictures.as_text(self._plan, hubs)
        dot = pictures.as_dot(self._plan, hubs)
        if format != "dot":
            pictures.draw(dot, f"{filename}.{format}", format, view)
        return dot

    def teardown(self, kill_actors: bool = False) -> None:
        """Let the executions in flight finish, then end the loops and free the channels."""
        self._end(finish=not kill_actors, kill_actors=kill_actors)

    def _end(self, finish: bool, kill_actors: bool = False) -> None:
        if not self._finalizer.detach():
            return
        self._inputs = []
        wait = False
        try:
            wait = not finish or self._finish_executions()
        finally:
            self._plan.programs.clear()  # these two hold the actors' handles
            self._plan.values.clear()
            self._deployment.stop(_TORN_DOWN, wait, kill_actors)

    def _finish_executions(self) -> bool:
        """False if one was given up."""
        for index in range(min(each.position for each in self._outputs), self._submitted):
            try:
                for output in self._outputs:
                    wait = output.wait_for_collector if self._is_async else output.read_through
                    wait(index, STOP_PATIENCE_S)
            except RayChannelTimeoutError:
                print(
                    f"shoal: A graph was torn down with {self._submitted - index} executions "
                    f"unfinished, as none had ended for {STOP_PATIENCE_S:.0f} s. Get their results "
                    "first to wait longer.",
                    file=sys.stderr,
                )
                return False
            except RayError:  # the graph has broken, so none will end
                break
        return True

    @property
    def is_teardown(self) -> bool:
        return self._deployment.is_stopped

    def __enter__(self) -> CompiledDAG:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._end(finish=error is None)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A compiled graph can be used only by the process that compiled it.")
