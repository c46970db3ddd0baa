"""Where the calling code is running."""

from __future__ import annotations

import os
import sys
from typing import Any

from shoal import runtime_env
from shoal.actor_handle import ActorHandle
from shoal.lifecycle import connected
from shoal.model import ids
from shoal.model.os_text import unescape
from shoal.model.resources import Demand, to_floats
from shoal.model.specs import Scope, TaskSpec
from shoal.wire.sockets import format_address
from shoal.worker.session import session


class RuntimeContext:
    def _task(self) -> TaskSpec | None:
        running = connected().execution.current()
        return running.target.spec if running else None

    def _demand(self) -> Demand | None:
        work = connected().execution.actor or self._task()
        return work.demand if work else None

    def _scope(self) -> Scope:
        connected()
        return session.scope or Scope()

    @property
    def job_id(self) -> ids.JobID:
        return ids.JobID(bytes.fromhex(self.get_job_id()))

    def get_job_id(self) -> str:
        return ids.job_name(connected().job.id)

    @property
    def node_id(self) -> ids.NodeID:
        return ids.NodeID(connected().membership.node.id)

    def get_node_id(self) -> str:
        return self.node_id.hex()

    def get_node_labels(self) -> dict[str, str]:
        return dict(connected().membership.node.labels)

    def get_worker_id(self) -> str:
        return connected().process_id.hex()

    @property
    def task_id(self) -> ids.TaskID | None:
        task_id = connected().execution.task_id()
        return None if task_id is None else ids.TaskID(task_id)

    def get_task_id(self) -> str | None:
        return _hex(self.task_id)

    def get_task_name(self) -> str | None:
        return connected().execution.task_name()

    def get_task_function_name(self) -> str | None:
        return connected().execution.function_name()

    def is_canceled(self) -> bool:
        running = connected().execution.current()
        return running is not None and running.cancelled

    @property
    def actor_id(self) -> ids.ActorID | None:
        return ids.ActorID(actor.id) if (actor := connected().execution.actor) else None

    def get_actor_id(self) -> str | None:
        return _hex(self.actor_id)

    def get_actor_name(self) -> str | None:
        return actor.name if (actor := connected().execution.actor) else None

    @property
    def current_actor(self) -> ActorHandle[Any]:
        """A handle that does not keep the actor alive."""
        if (actor := connected().execution.actor) is None:
            raise RuntimeError("current_actor is available only inside an actor.")
        return ActorHandle(actor.id, actor.interface, None)

    @property
    def was_current_actor_reconstructed(self) -> bool:
        return connected().execution.restarted

    @property
    def namespace(self) -> str:
        return connected().job.namespace

    @property
    def runtime_env(self) -> runtime_env.RuntimeEnv:
        return runtime_env.parse(self._scope().runtime_env)

    def get_runtime_env_string(self) -> str:
        return self._scope().runtime_env or "{}"

    @property
    def gcs_address(self) -> str:
        return format_address(*connected().membership.head_address)

    def get_session_name(self) -> str:
        return f"session_{connected().membership.cluster_id}"

    def get_temp_dir(self) -> str:
        return os.path.dirname(unescape(connected().membership.node.temp_dir))

    @property
    def current_placement_group_id(self) -> ids.PlacementGroupID:
        demand = self._demand()
        return ids.PlacementGroupID((demand and demand.group_id) or b"")

    def get_placement_group_id(self) -> str | None:
        return self.current_placement_group_id.hex() or None

    @property
    def should_capture_child_tasks_in_placement_group(self) -> bool:
        return self._scope().group_id is not None

    def get_assigned_resources(self) -> dict[str, float]:
        if (demand := self._demand()) is None:
            raise AssertionError(
                "get_assigned_resources() is available only in a task or an actor."
            )
        return to_floats(demand.amounts)

    def get_accelerator_ids(self) -> dict[str, list[str]]:
        return {"GPU": list(connected().execution.gpu_ids)}

    @property
    def worker(self) -> Any:
        """Ray's private worker object, which Serve reaches this way. Only the alias has it."""
        ray = sys.modules.get("ray")
        if ray is None or not getattr(ray, "__shoal_alias__", False):
            raise AttributeError("`worker` is private to Ray, and exists only under the alias.")
        return ray._private.worker.global_worker  # noqa: SLF001

    def get(self) -> dict[str, Any]:
        names = "job_id", "node_id", "namespace", "task_id", "actor_id"
        return {name: value for name in names if (value := getattr(self, name)) is not None}


def _hex(some_id: ids.Id | None) -> str | None:
    return None if some_id is None else some_id.hex()


def get_runtime_context() -> RuntimeContext:
    return RuntimeContext()


def get_gpu_ids() -> list[int] | list[str]:
    """The GPUs that this task or actor has booked: indices, or UUIDs where the node names those."""
    gpu_ids = connected().execution.gpu_ids
    return [int(each) for each in gpu_ids] if all(map(str.isdecimal, gpu_ids)) else list(gpu_ids)
