"""Calling a set of actors, any of which may fail and come back."""

from shoal.util.actor_manager.fault_aware import FaultAwareApply
from shoal.util.actor_manager.results import CallResult, RemoteCallResults, ResultOrError
from shoal.util.actor_manager.roster import FaultTolerantActorManager

__all__ = [
    "CallResult",
    "FaultAwareApply",
    "FaultTolerantActorManager",
    "RemoteCallResults",
    "ResultOrError",
]
