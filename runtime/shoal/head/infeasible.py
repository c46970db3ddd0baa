"""Warning of work that no node can ever fit, and ending it once it has waited too long."""

from __future__ import annotations

from shoal.head.actors import Actors
from shoal.head.explanations import Explanations
from shoal.head.groups import Groups
from shoal.head.nodes import Nodes
from shoal.wire.host import Host, Link
from shoal.wire.messages.head import RefusedByBundles
from shoal.wire.messages.leases import Cause
from shoal.wire.routing import handles

_CHECK_S = 1.0
_WARNING_S = 2.0


class InfeasibleWork:
    def __init__(
        self,
        host: Host,
        nodes: Nodes,
        actors: Actors,
        groups: Groups,
        explanations: Explanations,
        timeout_s: float,
    ) -> None:
        self._host = host
        self._nodes = nodes
        self._actors = actors
        self._groups = groups
        self._explanations = explanations
        self._timeout_s = timeout_s
        self._since: dict[object, float] = {}
        self._warned: set[object] = set()
        host.call_later(_CHECK_S, self._check)

    @handles(RefusedByBundles)
    def on_refused(self, _link: Link, task: RefusedByBundles) -> None:
        if fault := self._explanations.label_fault(task.demand):
            self._warn((task.job_id, task.demand), f"Task {task.name} {fault}")

    def _check(self) -> None:
        before = self._since
        self._host.call_later(_CHECK_S, self._check)
        self._since = {}
        if len(self._nodes.view.nodes) < len(self._nodes.alive):
            return  # some are on their way back
        for demand, rows in list(self._actors.queue.pending.items()):
            if why := self._explanations.infeasibility(demand):
                for row in list(rows.values()):
                    text = f"Actor {row.spec.class_name} {why}"
                    if self._note(row.spec.id, before, (row.spec.job_id, demand), text):
                        self._actors.end(row, Cause.UNSCHEDULABLE, text)
        for group_id, group in list(self._groups.pending.items()):
            if not self._explanations.can_ever_place(group):
                topic = group.spec.job_id, tuple(group.spec.bundles)
                if self._note(group_id, before, topic, self._explanations.of_group(group)):
                    self._groups.remove(group)
        if not self._since:
            self._warned.clear()

    def _note(
        self, key: bytes, before: dict[object, float], topic: tuple[bytes, object], text: str
    ) -> bool:
        """Returns whether its time is up."""
        now, timeout_s = self._host.now(), self._timeout_s
        since = self._since[key] = before.get(key, now)
        expired = bool(timeout_s) and now - since >= timeout_s
        if expired or now - since >= _WARNING_S - _CHECK_S / 2:
            self._warn(topic, text)
        return expired

    def _warn(self, topic: tuple[bytes, object], text: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            self._nodes.notify(topic[0], text)
