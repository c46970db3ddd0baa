"""What all nodes share, and running a graph as ordinary tasks and calls."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from shoal.bound_calls.arguments import Placeholder, capture, nodes_in, resolve

if TYPE_CHECKING:
    from shoal.dag.compiled_dag_node import CompiledDAG

N = TypeVar("N", bound="DAGNode")

_TRANSPORTS = (None, "auto", "cpu", "shm")
_bind_count = itertools.count()


def check_transport(transport: str | None, device: str) -> None:
    if transport not in _TRANSPORTS:
        raise ValueError(
            f"Shoal does not support transport={transport!r}. Tensors go through host memory: "
            "use 'auto'."
        )
    if getattr(device, "value", device) != "default":
        raise ValueError(f"Shoal does not support device={device!r}. Move it in the reader.")


class Run(NamedTuple):
    """One execution of a graph that is not compiled."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: dict[DAGNode, Any]


class Outline(NamedTuple):
    """What compiling reads of a node."""

    label: str
    args: list[Any]  # as `capture` left them
    kwargs: dict[str, Any]
    upstream: list[DAGNode]
    is_input: bool


class DAGNode(Placeholder):
    """A node never changes, and is numbered after all that it depends on.

    So the order of binding is an order in which the graph can run, and each actor follows it.
    Plain names on a node are the user's (an input's parts, an actor's methods), so nodes call one
    another by underscored ones. All else reads a graph through `outline_for_compiling`.
    """

    def __init__(
        self, args: Iterable[Any], kwargs: Mapping[str, Any], after: Iterable[DAGNode] = ()
    ) -> None:
        self._bound_args, self._bound_kwargs = tuple(args), dict(kwargs)
        self._args = [capture(each) for each in self._bound_args]
        self._kwargs = {name: capture(each) for name, each in kwargs.items()}
        inside = [node for each in (*self._args, *self._kwargs.values()) for node in nodes_in(each)]
        self._upstream: list[DAGNode] = [*inside, *after]
        # A node that was unpickled has a number from another process.
        self._number: int = max([next(_bind_count), *(each._number + 1 for each in self._upstream)])

    def get_args(self) -> tuple[Any, ...]:
        return self._bound_args

    def get_kwargs(self) -> dict[str, Any]:
        return dict(self._bound_kwargs)

    def execute(self, /, *args: Any, **kwargs: Any) -> Any:
        """Submit every node once. Returns what this node's own `.remote()` does."""
        run = Run(args, kwargs, {})
        for node in self._graph():
            run.results[node] = node._submit(run)
        return run.results[self]

    def experimental_compile(
        self,
        _submit_timeout: float | None = None,
        _buffer_size_bytes: int | None = None,
        enable_asyncio: bool = False,
        _max_inflight_executions: int | None = None,
        _max_buffered_results: int | None = None,
        _overlap_gpu_communication: bool | None = None,
        _default_communicator: object = "create",
    ) -> CompiledDAG:
        """Join the graph's actors by channels, and start a loop in each."""
        if _default_communicator not in ("create", None):
            raise ValueError("Shoal does not support the option _default_communicator.")
        if _max_buffered_results is not None:
            warnings.warn("The option _max_buffered_results has no effect in Shoal.", stacklevel=2)
        if _overlap_gpu_communication:
            text = "The option _overlap_gpu_communication has no effect in Shoal."
            warnings.warn(text, stacklevel=2)
        nodes = self._graph()
        source = next((node for node in nodes if node._is_input), nodes[0])
        return source._compile(
            self, _submit_timeout, _buffer_size_bytes, enable_asyncio, _max_inflight_executions
        )

    def with_tensor_transport(
        self: N,
        transport: str | None = "auto",
        device: str = "default",
        _static_shape: bool = False,
        _direct_return: bool = False,
    ) -> N:
        """Tensors always go through host memory, so this only refuses what would not."""
        check_transport(transport, device)
        return self

    def _compile(self, root: DAGNode, *options: Any) -> CompiledDAG:
        """Compile the graph that starts here, which only an InputNode can."""
        self._check_compilable()
        raise ValueError(f"A compiled graph starts at an InputNode, and {root!r} has none.")

    def _check_compilable(self) -> None:
        """Raises if no compiled graph can hold this node."""

    def _graph(self) -> list[DAGNode]:
        """This node and all that it depends on, in the order of binding."""
        found, unvisited = {self: None}, [self]
        while unvisited:
            for node in unvisited.pop()._upstream:
                if node not in found:
                    found[node] = None
                    unvisited.append(node)
        if sum(node._is_input for node in found) > 1:
            raise ValueError("A graph has one InputNode. Use its items for several inputs.")
        return sorted(found, key=attrgetter("_number"))

    _is_input = False

    def _resolved(self, run: Run) -> tuple[list[Any], dict[str, Any]]:
        args = [resolve(each, run.results) for each in self._args]
        return args, {name: resolve(each, run.results) for name, each in self._kwargs.items()}

    def _submit(self, run: Run) -> Any:
        raise NotImplementedError

    def _label(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._label()})"


def outline_for_compiling(root: DAGNode) -> dict[DAGNode, Outline]:
    """In the order of binding. Raises if a compiled graph cannot hold one of the nodes."""
    nodes = root._graph()
    for node in nodes:
        node._check_compilable()
    return {
        node: Outline(node._label(), node._args, node._kwargs, node._upstream, node._is_input)
        for node in nodes
    }
