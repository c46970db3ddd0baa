"""The results of compiled graphs, under Ray's name for their module."""

from shoal.dag.results import CompiledDAGFuture, CompiledDAGRef

__all__ = ["CompiledDAGFuture", "CompiledDAGRef"]
