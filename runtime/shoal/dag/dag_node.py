"""Where Ray has the base of all nodes."""

from shoal.bound_calls.node import DAGNode

__all__ = ["DAGNode"]
