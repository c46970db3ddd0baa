"""Builds conditions that change only when their meaning does."""

from __future__ import annotations

from dataclasses import dataclass

from shoal_operator.spec.fields import timestamp
from shoal_operator.spec.status import Condition, find


@dataclass(frozen=True)
class Conditions:
    before: list[Condition]
    generation: int
    now: float

    def make(self, kind: str, holds: bool, reason: str, message: str = "") -> Condition:
        old = find(self.before, kind)
        unchanged = old is not None and (old.status == "True") == holds
        return Condition(
            type=kind,
            status="True" if holds else "False",
            reason=reason,
            message=message,
            observed_generation=self.generation,
            last_transition_time=old.last_transition_time
            if old and unchanged
            else timestamp(self.now),
        )

    def amend(self, changes: dict[str, bool], reason: str, message: str) -> list[Condition]:
        """All that there were, with these changed or added for one reason."""
        changed = {kind: self.make(kind, holds, reason, message) for kind, holds in changes.items()}
        return list(({each.type: each for each in self.before} | changed).values())
