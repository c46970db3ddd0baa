"""From a graph to what each of its actors does, and which values need a channel. No I/O.

A value is named by a number. Each actor runs its steps in the order of binding, and reads a value
just before the first step that needs it. That order is the same for all and follows every edge,
and a channel has room for every execution in flight, so the earliest unfinished step can always
run: actors cannot wait on one another in a circle. The one circle left is through the caller.
"""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

from shoal.actor_handle import ActorHandle, ActorMethod
from shoal.bound_calls.arguments import Nested
from shoal.bound_calls.call_nodes import ClassMethodNode, ResultNode
from shoal.bound_calls.node import DAGNode, Outline, outline_for_compiling
from shoal.dag.input_parts import InputAttributeNode
from shoal.dag.output_node import MultiOutputNode

Actor = ActorHandle[Any]
Party = Actor | None  # None is the caller
Graph = dict[DAGNode, Outline]

_NO_EFFECT = ("concurrency_group", "max_task_retries", "retry_exceptions")


class Step(NamedTuple):
    name: str
    method: str
    args: list[int]
    kwargs: dict[str, int]
    results: list[int]
    reads: list[int]  # the arguments that must first be taken from their channels


class Program(NamedTuple):
    steps: list[Step]
    constants: dict[int, Any]


class Value(NamedTuple):
    label: str
    writer: Party
    readers: list[Party]  # other than the writer


class Plan:
    def __init__(self, root: DAGNode, own_actor_id: bytes) -> None:
        self.values: list[Value] = []
        self.programs: dict[Actor, Program] = {}
        self.inputs: dict[int | str, int] = {}  # by position or keyword
        self.is_multiple = isinstance(root, MultiOutputNode)
        self._numbers: dict[DAGNode, list[int]] = {}
        self._graph = graph = outline_for_compiling(root)
        for node, outline in graph.items():
            _check(node, outline, root)
        calls = [node for node in graph if isinstance(node, ClassMethodNode)]
        _check_inputs(calls, graph)
        for call in calls:
            self._add_step(call)
        outputs = graph[root].args if self.is_multiple else [root]
        self.outputs = [self._output(each) for each in outputs]
        for call in calls:
            if _method_of(call).actor._actor_id.binary() == own_actor_id:
                raise ValueError(_describe_deadlock(call, graph))
        self._numbers, self._graph = {}, {}  # nodes keep their actors alive

    def _new_value(self, label: str, writer: Party) -> int:
        self.values.append(Value(label, writer, []))
        return len(self.values) - 1

    def _add_step(self, call: ClassMethodNode) -> None:
        actor, outline = _method_of(call).actor, self._graph[call]
        name = outline.label
        program = self.programs.setdefault(actor, Program([], {}))
        reads: list[int] = []

        def use(argument: Any) -> int:
            if not isinstance(argument, DAGNode):
                number = self._new_value("constant", actor)
                program.constants[number] = argument
                return number
            value = self.values[number := self._value_of(argument)]
            if value.writer != actor and actor not in value.readers:
                value.readers.append(actor)
                reads.append(number)
            return number

        args = [use(each) for each in outline.args]
        kwargs = {keyword: use(each) for keyword, each in outline.kwargs.items()}
        count = call.num_returns
        labels = [name] if count == 1 else [f"{name}[{index}]" for index in range(count)]
        results = self._numbers[call] = [self._new_value(label, actor) for label in labels]
        program.steps.append(Step(name, call.get_method_name(), args, kwargs, results, reads))

    def _value_of(self, node: DAGNode) -> int:
        label = self._graph[node].label
        if isinstance(node, ResultNode):
            return self._numbers[self._graph[node].upstream[0]][node.output_idx]
        if isinstance(node, ClassMethodNode):
            if node.num_returns != 1:
                raise ValueError(f"{label} has several results. Unpack it, and use each.")
            return self._numbers[node][0]
        key = node.key if isinstance(node, InputAttributeNode) else 0
        if isinstance(key, int) and key < 0:
            raise ValueError(f"A compiled graph counts its inputs from 0: {label}.")
        if key not in self.inputs:
            self.inputs[key] = self._new_value(label, None)
        return self.inputs[key]

    def _output(self, node: Any) -> int:
        if not isinstance(node, (ClassMethodNode, ResultNode)):
            raise ValueError(f"A compiled graph's outputs are calls of methods, not {node!r:.80}.")
        readers = self.values[number := self._value_of(node)].readers
        if None in readers:
            raise ValueError(f"{self._graph[node].label} is in the MultiOutputNode twice.")
        readers.append(None)
        return number


def _method_of(call: ClassMethodNode) -> ActorMethod:
    assert isinstance(call.method, ActorMethod)
    return call.method


def _check(node: DAGNode, outline: Outline, root: DAGNode) -> None:
    name = outline.label
    if isinstance(node, MultiOutputNode) and node is not root:
        raise ValueError("A MultiOutputNode can only be the last node of a compiled graph.")
    if any(isinstance(each, Nested) for each in (*outline.args, *outline.kwargs.values())):
        raise ValueError(f"An argument of {name} has a node inside it. Pass each node by itself.")
    if not isinstance(node, ClassMethodNode):
        return
    is_generator = _method_of(node).is_generator
    if is_generator or isinstance(node.num_returns, str) or node.num_returns < 1:
        raise ValueError(f"{name} must return a fixed number of results in a compiled graph.")
    for option in _NO_EFFECT:
        if node.get_options().get(option):
            text = f"The option {option} of {name} has no effect in a compiled graph."
            warnings.warn(text, stacklevel=6)


def _check_inputs(calls: list[ClassMethodNode], graph: Graph) -> None:
    """The whole input and its first part would be given the same value."""
    used = [node for call in calls for node in graph[call].upstream]
    if any(graph[node].is_input for node in used) and InputAttributeNode in map(type, used):
        raise ValueError(
            "A compiled graph uses either the InputNode or its parts, such as node[0], not both."
        )


def _describe_deadlock(call: ClassMethodNode, graph: Graph) -> str:
    chain: list[DAGNode] = [call]
    for node in graph:
        if chain[-1] in graph[node].upstream:
            chain.append(node)
    while not graph[chain[0]].is_input:
        chain.insert(0, graph[chain[0]].upstream[0])
    name, caller = graph[call].label, f"the caller, {_method_of(call).actor}"
    stages = [graph[node].label for node in chain if isinstance(node, ClassMethodNode)]
    return (
        f"The graph would deadlock, in the cycle {' -> '.join([caller, *stages, 'the caller'])}: "
        f"that actor cannot run {name} while it waits for the graph. Compile it elsewhere."
    )
