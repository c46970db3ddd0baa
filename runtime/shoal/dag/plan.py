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
from shoal.bound_calls.node import DAGNode
from shoal.dag.input_parts import InputAttributeNode
from shoal.dag.output_node import MultiOutputNode

Actor = ActorHandle[Any]
Party = Actor | None  # None is the caller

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
        nodes = root._graph()
        for node in nodes:
            _check(node, root)
        calls = [node for node in nodes if isinstance(node, ClassMethodNode)]
        _check_inputs(calls)
        for call in calls:
            self._add_step(call)
        self.outputs = [self._output(each) for each in (root._args if self.is_multiple else [root])]
        for call in calls:
            if _actor_of(call)._actor_id.binary() == own_actor_id:
                raise ValueError(_describe_deadlock(call, nodes))
        self._numbers.clear()  # nodes keep their actors alive

    def _new_value(self, label: str, writer: Party) -> int:
        self.values.append(Value(label, writer, []))
        return len(self.values) - 1

    def _add_step(self, call: ClassMethodNode) -> None:
        actor, name = _actor_of(call), call._label()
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

        args = [use(each) for each in call._args]
        kwargs = {keyword: use(each) for keyword, each in call._kwargs.items()}
        labels = [name] if call.num_returns == 1 else [each._label() for each in call]
        results = self._numbers[call] = [self._new_value(label, actor) for label in labels]
        program.steps.append(Step(name, call.get_method_name(), args, kwargs, results, reads))

    def _value_of(self, node: DAGNode) -> int:
        if isinstance(node, ResultNode):
            return self._numbers[node._call][node.output_idx]
        if isinstance(node, ClassMethodNode):
            if node.num_returns != 1:
                raise ValueError(f"{node._label()} has several results. Unpack it, and use each.")
            return self._numbers[node][0]
        key = node.key if isinstance(node, InputAttributeNode) else 0
        if isinstance(key, int) and key < 0:
            raise ValueError(f"A compiled graph counts its inputs from 0: {node._label()}.")
        if key not in self.inputs:
            self.inputs[key] = self._new_value(node._label(), None)
        return self.inputs[key]

    def _output(self, node: Any) -> int:
        if not isinstance(node, (ClassMethodNode, ResultNode)):
            raise ValueError(f"A compiled graph's outputs are calls of methods, not {node!r:.80}.")
        readers = self.values[number := self._value_of(node)].readers
        if None in readers:
            raise ValueError(f"{node._label()} is in the MultiOutputNode twice.")
        readers.append(None)
        return number


def _actor_of(call: ClassMethodNode) -> Actor:
    assert isinstance(call._method, ActorMethod)
    return call._method._actor


def _check(node: DAGNode, root: DAGNode) -> None:
    name = node._label()
    node._check_compilable()
    if isinstance(node, MultiOutputNode) and node is not root:
        raise ValueError("A MultiOutputNode can only be the last node of a compiled graph.")
    if any(isinstance(each, Nested) for each in (*node._args, *node._kwargs.values())):
        raise ValueError(f"An argument of {name} has a node inside it. Pass each node by itself.")
    if not isinstance(node, ClassMethodNode):
        return
    assert isinstance(node._method, ActorMethod)
    is_generator = node._method._interface.methods[node.get_method_name()].is_generator
    if is_generator or isinstance(node.num_returns, str) or node.num_returns < 1:
        raise ValueError(f"{name} must return a fixed number of results in a compiled graph.")
    for option in _NO_EFFECT:
        if node.get_options().get(option):
            text = f"The option {option} of {name} has no effect in a compiled graph."
            warnings.warn(text, stacklevel=6)


def _check_inputs(calls: list[ClassMethodNode]) -> None:
    """The whole input and its first part would be given the same value."""
    used = [node for call in calls for node in call._upstream]
    if any(node._is_input for node in used) and InputAttributeNode in map(type, used):
        raise ValueError(
            "A compiled graph uses either the InputNode or its parts, such as node[0], not both."
        )


def _describe_deadlock(call: ClassMethodNode, nodes: list[DAGNode]) -> str:
    chain: list[DAGNode] = [call]
    for node in nodes:
        if chain[-1] in node._upstream:
            chain.append(node)
    while not chain[0]._is_input:
        chain.insert(0, chain[0]._upstream[0])
    caller = f"the caller, {_actor_of(call)}"
    stages = [node._label() for node in chain if isinstance(node, ClassMethodNode)]
    return (
        f"The graph would deadlock, in the cycle {' -> '.join([caller, *stages, 'the caller'])}: "
        f"that actor cannot run {call._label()} while it waits for the graph. Compile it elsewhere."
    )
