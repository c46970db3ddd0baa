"""Several arguments of `execute`, and the nodes that stand for each."""

from __future__ import annotations

from typing import Any

from shoal.bound_calls.node import DAGNode, Run


class DAGInputData:
    """What an InputNode stands for when `execute` has anything but one positional argument."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self._args = args
        self._kwargs = kwargs

    def __getitem__(self, key: int | str) -> Any:
        return self._args[key] if isinstance(key, int) else self._kwargs[key]


class InputAttributeNode(DAGNode):
    def __init__(self, source: DAGNode, key: int | str, is_attribute: bool) -> None:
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
