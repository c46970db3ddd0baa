"""Which replica of the operator may act. No two clocks are ever compared.

Every write of the Lease names the version that it replaces, so of two rivals one fails. Its writer
counts the Lease's duration from before it sent the write, and a rival from after it first read it:

    0 ──────── the writer may act ──────── 2/3 ── its writes die down ── 1: a rival may claim

So the terms cannot overlap, however late a message is, unless one clock runs half as fast again as
the other. The times in the Lease are for people.
"""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timezone

from shoal_operator.spec.fields import Json

LEASE_S = 15


@dataclass(frozen=True)
class Election:
    namespace: str
    name: str
    duration_s: int = LEASE_S

    @property
    def tenure_s(self) -> float:
        """For how long a write of the Lease lets its writer act."""
        return self.duration_s * 2 / 3

    @property
    def writes_s(self) -> float:
        """By when the API server must have finished or dropped what that writer sent."""
        return self.duration_s * 14 / 15

    @property
    def renew_s(self) -> float:
        return min(self.duration_s * 2 / 15, 2)

    @property
    def poll_s(self) -> float:
        return self.renew_s / 2


def holder(lease: Json | None) -> str:
    return str((lease or {}).get("spec", {}).get("holderIdentity") or "")


class Candidate:
    def __init__(self, election: Election, identity: str) -> None:
        self._election, self.identity = election, identity
        self._version: tuple[str, str] | None = None
        self._free_at = 0.0
        # If there is no Lease, a leader may have had it deleted, and is about to put it back.
        self._held_for_s = election.renew_s + election.poll_s

    def may_claim(self, lease: Json | None, now: float) -> bool:
        """`now` is on a steady clock, and after `lease` was read."""
        meta = lease["metadata"] if lease else {}
        version = meta.get("uid", ""), meta.get("resourceVersion", "")
        if version != self._version:
            if lease and holder(lease):
                given_s = lease["spec"].get("leaseDurationSeconds")
                self._held_for_s = given_s or self._election.duration_s
            # One that was deleted and made anew says nothing of the last one's holder.
            elif lease and (self._version is None or self._version[0] == version[0]):
                self._held_for_s = 0
            self._version, self._free_at = version, now + self._held_for_s
        return now >= self._free_at or holder(lease) == self.identity

    def claim(self, lease: Json | None, wall_time: float) -> Json:
        """What to write, to take the Lease or to renew it."""
        election, spec = self._election, (lease or {}).get("spec", {})
        stamp = datetime.fromtimestamp(wall_time, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if holder(lease) != self.identity:
            transitions = spec.get("leaseTransitions", -1) + 1
            spec = {"acquireTime": stamp, "leaseTransitions": transitions}
        ours = {"holderIdentity": self.identity, "leaseDurationSeconds": election.duration_s}
        new = {"name": election.name, "namespace": election.namespace}
        return {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": lease["metadata"] if lease else new,
            "spec": spec | ours | {"renewTime": stamp},
        }


def resignation(lease: Json) -> Json:
    return lease | {"spec": lease["spec"] | {"holderIdentity": ""}}
