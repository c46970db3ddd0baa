"""Where the arguments of `execute` enter a graph."""

from __future__ import annotations

from typing import Any, NoReturn

from shoal.dag.dag_node import DAGNode, Run


class DAGInputData:
    """What an InputNode stands for when `execute` has anything but one positional argument."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self._args = args
        self._kwargs = kwargs

    def __getitem__(self, key: int | str) -> Any:
        return self._args[key] if isinstance(key, int) else self._kwargs[key]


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


class InputAttributeNode(DAGNode):
    def __init__(self, source: InputNode, key: int | str, is_attribute: bool) -> None:
        super().__init__((), {}, [source])
        self.key = key
        self._is_attribute = is_attribute

    def _submit(self, run: Run) -> Any:
        whole = run.results[self._upstream[0]]
        if self._is_attribute and not isinstance(whole, DAGInputData):
            return getattr(whole, str(self.key))
        return whole[self.key]

    def _label(self) -> str:
        return f"input.{self.key}" if self._is_attribute else f"input[{self.key!r}]"
