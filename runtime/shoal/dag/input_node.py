"""Where the arguments of `execute` enter a graph."""

from __future__ import annotations

from typing import Any, NoReturn

from shoal.bound_calls.node import DAGNode, Run
from shoal.dag.input_parts import DAGInputData, InputAttributeNode

__all__ = ["DAGInputData", "InputAttributeNode", "InputNode"]


class InputNode(DAGNode):
    """The argument of `execute`. With several, `node[0]` and `node.name` stand for each."""

    _is_input = True

    def __init__(self) -> None:
        super().__init__((), {})
        self._parts: dict[tuple[int | str, bool], InputAttributeNode] = {}

    def __enter__(self) -> InputNode:
        return self

    def __exit__(self, *_error: object) -> None:
        pass

    def __getitem__(self, key: int | str) -> InputAttributeNode:
        if not isinstance(key, (int, str)):
            raise TypeError(f"An input is named by a position or a string, not {key!r}.")
        return self._part(key, is_attribute=False)

    def __getattr__(self, name: str) -> InputAttributeNode:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._part(name, is_attribute=True)

    def __iter__(self) -> NoReturn:
        raise TypeError("An InputNode has no length yet. Name each item: node[0], node[1].")

    def _part(self, key: int | str, is_attribute: bool) -> InputAttributeNode:
        if (key, is_attribute) not in self._parts:
            self._parts[key, is_attribute] = InputAttributeNode(self, key, is_attribute)
        return self._parts[key, is_attribute]

    def _submit(self, run: Run) -> Any:
        if len(run.args) == 1 and not run.kwargs:
            return run.args[0]
        return DAGInputData(*run.args, **run.kwargs)

    def _label(self) -> str:
        return "input"

    def _compile(self, root: DAGNode, *options: Any) -> Any:
        from shoal.dag.compiled_dag_node import CompiledDAG  # channels load only when they are used

        return CompiledDAG(root, *options)
