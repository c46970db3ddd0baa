"""Several results from one graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shoal.dag.dag_node import DAGNode, Run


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
