"""What waits for what, and which of it can never go on. Pure logic.

A vertex can go on once enough of those that it waits for can: all the objects of a `get`, some of
those of a `wait`, one of the calls that fill an actor. Starting from those that wait for nothing,
this finds all that can. The rest are stuck, and each waits for another that is, so following them
leads to a cycle. A cycle alone proves nothing, since a vertex on it may have another way out.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field

Key = Hashable


@dataclass
class Vertex:
    on: list[Key] = field(default_factory=list)  # one that is not in the graph can go on
    needed: int = 0
    # In place of `needed`: whether it can go on, if those for which the argument holds never do.
    fits: Callable[[Callable[[Key], bool]], bool] | None = None


class WaitGraph:
    def __init__(self, vertices: dict[Key, Vertex]) -> None:
        self._vertices = vertices
        self._waiters: dict[Key, list[Key]] = {}
        for key, vertex in vertices.items():
            for other in vertex.on:
                self._waiters.setdefault(other, []).append(key)
        self.stuck = self._find_stuck()

    def _find_stuck(self) -> set[Key]:
        vertices, stuck = self._vertices, set(self._vertices)
        lacking = {
            key: min(each.needed, len(each.on)) - sum(other not in vertices for other in each.on)
            for key, each in vertices.items()
            if each.fits is None
        }
        judged = {key: each.fits for key, each in vertices.items() if each.fits is not None}
        free = [key for key, count in lacking.items() if count <= 0]
        while True:
            while free:
                stuck.remove(key := free.pop())
                for waiter in self._waiters.get(key, ()):
                    if waiter in lacking:
                        lacking[waiter] -= 1
                        if lacking[waiter] == 0:
                            free.append(waiter)
            free = [k for k, fits in judged.items() if k in stuck and fits(stuck.__contains__)]
            if not free:
                return stuck

    def cycles(self, starts: Iterable[Key] | None = None) -> Iterator[list[Key]]:
        """At least one that each stuck start leads to. No two share a vertex."""
        seen: set[Key] = set()
        for start in self._vertices if starts is None else starts:
            path: dict[Key, int] = {}
            key: Key | None = start
            while key in self.stuck and key not in seen:
                seen.add(key)
                path[key] = len(path)
                key = next((each for each in self._vertices[key].on if each in self.stuck), None)
            if key in path:
                yield list(path)[path[key] :]

    def ahead_of(self, starts: Iterable[Key], passes: Callable[[Key], bool]) -> list[Key]:
        """These and all that they wait for, through those that pass."""
        found = list(dict.fromkeys(key for key in starts if key in self._vertices))
        seen = set(found)
        for key in found:
            for other in self._vertices[key].on if passes(key) else ():
                if other in self._vertices and other not in seen:
                    seen.add(other)
                    found.append(other)
        return found

    def behind(self, roots: Iterable[Key], passes: Callable[[Key], bool]) -> dict[Key, Key]:
        """All that wait for these, the nearest first, each with its next step towards them."""
        queue = deque(roots)
        towards: dict[Key, Key] = {}
        seen = set(queue)
        while queue:
            for waiter in self._waiters.get(key := queue.popleft(), ()):
                if waiter not in seen and passes(waiter):
                    seen.add(waiter)
                    towards[waiter] = key
                    queue.append(waiter)
        return towards
