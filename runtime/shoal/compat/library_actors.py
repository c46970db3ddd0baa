"""The libraries' restartable actors that a drain must restart, and not move with their state.

Each keeps what matters outside its instance, or holds what is true only of one process, and its
library knows how to go on after a restart. Any other class, such as RLlib's server of weights, is
treated as a user's is.
"""

from __future__ import annotations

_DATA = "ray.data._internal"

# RLlib gives a restarted runner its weights, and runs `on_env_runners_recreated`, only once a call
# to it has failed. On Ray one does, since a restart takes seconds and calls do not wait for it.
RUNNERS = {"ray.rllib.env.env_runner.EnvRunner", "ray.rllib.utils.runners.runner.Runner"}
AFRESH = RUNNERS | {
    # The user's object is a global, and the shutdown hook is what finalizes it.
    f"{_DATA}.execution.operators.actor_pool_map_operator._MapWorker",
    # These read their state back from the cluster, or are soon told it again.
    f"{_DATA}.cluster_autoscaler.default_autoscaling_coordinator._AutoscalingCoordinatorActor",
    f"{_DATA}.execution.autoscaling_requester.AutoscalingRequester",
    "ray.serve._private.controller.ServeController",
    "ray.train.v2._internal.execution.preemption.PreemptionWatcher",
    "ray.train.v2._internal.state.state_actor.TrainStateActor",
    # These have a device, or a connection, of their process.
    "ray.air.integrations.wandb._WandbLoggingActor",
    "ray.rllib.algorithms.utils.AggregatorActor",
}


def _derives_from(cls: type, names: set[str]) -> bool:
    return any(f"{base.__module__}.{base.__name__}" in names for base in cls.__mro__)


def is_runner(cls: type) -> bool:
    return _derives_from(cls, RUNNERS)


def restarts_afresh(cls: type) -> bool:
    return _derives_from(cls, AFRESH)
