"""Graphs of tasks and actors' methods: made with `.bind`, and run as they are or compiled."""

import sys as _sys

from shoal.bound_calls import arguments as _arguments
from shoal.bound_calls import call_nodes as _call_nodes
from shoal.bound_calls.call_nodes import ClassMethodNode, ClassNode, FunctionNode
from shoal.bound_calls.node import DAGNode
from shoal.dag.context import DAGContext
from shoal.dag.input_node import DAGInputData, InputAttributeNode, InputNode
from shoal.dag.output_node import MultiOutputNode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from shoal.dag.compiled_dag_node import CompiledDAG

__all__ = [
    "ClassMethodNode",
    "ClassNode",
    "CompiledDAG",
    "DAGContext",
    "DAGInputData",
    "DAGNode",
    "FunctionNode",
    "InputAttributeNode",
    "InputNode",
    "MultiOutputNode",
]

# Pickled graphs name these paths: see "What is stored" in docs/architecture.md.
_sys.modules.update({"shoal.dag.arguments": _arguments, "shoal.dag.call_nodes": _call_nodes})


def __getattr__(name: str) -> object:
    if name != "CompiledDAG":
        raise AttributeError(f"module 'shoal.dag' has no attribute {name!r}")
    from shoal.dag.compiled_dag_node import CompiledDAG  # channels load only when they are used

    return CompiledDAG
