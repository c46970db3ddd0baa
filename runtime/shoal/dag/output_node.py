"""Several results from one graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shoal.bound_calls.node import DAGNode, Run


class MultiOutputNode(DAGNode):
    """Its `execute` returns a list, with a reference for each node."""

    def __init__(self, args: Sequence[DAGNode]) -> None:
        if not isinstance(args, (list, tuple)):
            raise ValueError(f"MultiOutputNode takes a list of nodes, not {type(args).__name__}.")
        super().__init__(args, {})

    def _submit(self, run: Run) -> list[Any]:
        return self._resolved(run)[0]

    def _label(self) -> str:
        return "output"

    def _check_compilable(self) -> None:
        if not self._args:
            raise ValueError("The graph's MultiOutputNode is empty.")
