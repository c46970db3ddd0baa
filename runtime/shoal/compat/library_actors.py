"""What a drain or a restart must do with the libraries' own actors, which they cannot say.

Any other class, such as RLlib's server of weights, is treated as a user's is.
"""

from __future__ import annotations

from msgspec.structs import replace

from shoal.model.specs import ActorSpec

_DATA = "ray.data._internal"

# RLlib gives a restarted runner its weights, and runs `on_env_runners_recreated`, only once a call
# to it has failed. On Ray one does, since a restart takes seconds and calls do not wait for it.
RUNNERS = {"ray.rllib.env.env_runner.EnvRunner", "ray.rllib.utils.runners.runner.Runner"}
# A drain restarts these without their state. Each keeps what matters outside its instance, or
# holds what is true only of one process, and its library knows how to go on after a restart.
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
# Each serves all jobs and never ends, yet Data ties it to the node that first needs it. There it
# would hold a drain up until the deadline, and then die under other jobs. So it is let move.
SHARED = {
    f"{_DATA}.execution.autoscaling_requester.AutoscalingRequester",
    f"{_DATA}.execution.node_trackers.actor_location.ActorLocationTracker",
    f"{_DATA}.stats._StatsActor",
    f"{_DATA}.stats_summary_actor._StatsSummaryActor",
    f"{_DATA}.usage.actor._UsageCollectionActor",
}


def adapt(cls: type, spec: ActorSpec) -> ActorSpec:
    names = {f"{base.__module__}.{base.__name__}" for base in cls.__mro__}
    if names & SHARED and (tie := spec.demand.only_node) is not None:
        demand = replace(spec.demand, selector=(), node_id=bytes.fromhex(tie), soft=True)
        spec = replace(spec, demand=replace(demand, needs_cpu_node=False), movable_by_default=True)
    if names & AFRESH:
        if spec.movable:
            raise ValueError(
                f"movable cannot be True for {spec.class_name}: its library keeps state outside "
                "the instance, and sets a restarted one up by itself."
            )
        spec = replace(spec, movable_by_default=False)
    return replace(spec, shows_restarts=True) if names & RUNNERS else spec
