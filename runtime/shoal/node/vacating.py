"""A GPU is lent again only when the workers that are leaving it have gone, with its memory.

An actor keeps its booking until then. A task's lease ends before its worker does, so the next
worker on those GPUs waits here.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial


class Vacating:
    def __init__(self) -> None:
        self._leavers: dict[Hashable, tuple[frozenset[int], list[Callable[[], object]]]] = {}

    def begin(self, worker: Hashable, gpus: tuple[int, ...]) -> None:
        if gpus:
            self._leavers.setdefault(worker, (frozenset(gpus), []))

    def end(self, worker: Hashable) -> None:
        """It has gone, or has to stay."""
        if (leaver := self._leavers.pop(worker, None)) is not None:
            for go_on in leaver[1]:
                go_on()

    def after(self, gpus: tuple[int, ...], then: Callable[[], object]) -> None:
        """Waits for those that are leaving now: on a shared GPU there may always be more."""
        self._after_all([w for w, (held, _) in self._leavers.items() if held & set(gpus)], then)

    def _after_all(self, workers: list[Hashable], then: Callable[[], object]) -> None:
        if workers := [worker for worker in workers if worker in self._leavers]:
            self._leavers[workers[0]][1].append(partial(self._after_all, workers[1:], then))
        else:
            then()
