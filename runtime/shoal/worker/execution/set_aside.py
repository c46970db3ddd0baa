"""Actor calls whose stored argument was lost, and those that must not pass them.

Such a call cannot wait in its turn, since rebuilding the argument may take this very actor. Its
caller's later calls wait with it. Earlier ones, which are the rebuilding, and other callers go on.
"""

from __future__ import annotations

from shoal.worker.execution.inbox import Invocation


class SetAside:
    def __init__(self) -> None:
        self.calls: dict[Invocation, list[Invocation]] = {}  # each with those behind it

    def add(self, invocation: Invocation) -> None:
        invocation.started_at = 0.0
        self.calls[invocation] = []

    def holds_back(self, invocation: Invocation) -> bool:
        """If so, it is kept here. One caller's task ids are in the order of its calls."""
        for first, behind in self.calls.items():
            if first.link is invocation.link and first.call.task_id < invocation.call.task_id:
                behind.append(invocation)
                return True
        return False

    def resume(self, invocation: Invocation) -> list[Invocation]:
        """The calls that are next in line now."""
        return [invocation, *self.calls.pop(invocation)]
