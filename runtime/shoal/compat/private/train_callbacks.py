"""The callbacks that every run of Train has: those that the user's variable names, and Shoal's.

Train stays on a draining node until the deadline, and then throws away all since its last
checkpoint. Once that is saved and the room for its workers is ready elsewhere, staying only holds
up the drain. So Train is then told that the deadline is now, and restarts in its own way.
"""

from __future__ import annotations

import time
from dataclasses import replace
from importlib import import_module
from typing import Any

from shoal.compat.modules import find_attribute
from shoal.compat.sources import Wheel
from shoal.lifecycle import connected
from shoal.model.errors import RpcError
from shoal.wire.messages.head import CREATED, ActorRow, FindGroup, GroupRow, ListActors

_STANDS_FOR = "ray.train.v2._internal.callbacks.env_callback"
_PATIENCE_S = 1.0  # for the head. The run's controller waits meanwhile.


def _initialize_env_callbacks() -> list[object]:
    named: Any = find_attribute(_STANDS_FOR, [Wheel()], "_initialize_env_callbacks")
    return [*named(), LeaveWhenSaved()]


# After the function above, which Train takes from this module as it is imported.
_hooks: Any = import_module("ray.train.v2._internal.execution.callback")


class LeaveWhenSaved(
    _hooks.ControllerCallback,  # type: ignore[misc]
    _hooks.ReportCallback,  # type: ignore[misc]
    _hooks.WorkerGroupCallback,  # type: ignore[misc]
):
    def __init__(self) -> None:
        self._may_restart = self._is_saved = False
        self._worker_id = b""

    def after_controller_start(self, train_run_context: Any) -> None:
        """A run whose restarts are counted might finish in time, and need none."""
        self._may_restart = train_run_context.run_config.failure_config.max_preemption_failures < 0

    def after_worker_group_start(self, worker_group: Any) -> None:
        self._is_saved = False
        self._worker_id = worker_group.get_workers()[0].actor._actor_id.binary()

    def after_report(self, training_report: Any, metrics: Any) -> None:
        self._is_saved |= training_report.checkpoint is not None

    def after_worker_group_poll_status(self, worker_group_status: Any) -> None:
        """It is called after `after_report` for the same poll."""
        if (notice := worker_group_status.get_preemption_info()) is None:
            self._is_saved = False
        elif self._may_restart and self._is_saved and self._has_room(notice.preempted_node_ids):
            urgent = replace(notice, deadline_ms=int(time.time() * 1000))
            for status in worker_group_status.worker_statuses.values():
                status.preemption_info = urgent

    def _has_room(self, draining: list[str]) -> bool:
        """A drain places the bundles of the workers' group again."""
        head = connected().node_access
        assert head is not None
        try:
            rows = head.ask_head(ListActors(id=self._worker_id), list[ActorRow], _PATIENCE_S)
            if not rows or (group_id := rows[0].spec.demand.group_id) is None:
                return False
            group = head.ask_head(FindGroup(group_id), GroupRow | None, _PATIENCE_S)
        except RpcError:
            return False
        is_placed = group is not None and group.state == CREATED
        return is_placed and not any(each.hex() in draining for each in group.placed.values())
