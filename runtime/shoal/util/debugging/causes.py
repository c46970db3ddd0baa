"""What is at the root of a cluster's waiting: a deadlock, or a task that takes its time."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from itertools import pairwise

from shoal.model import ids, short_ids
from shoal.util.debugging.looking import Scene, duration, line_of
from shoal.util.debugging.targets import Target
from shoal.util.debugging.wait_graph import Key
from shoal.util.debugging.waiters import HOLDER, RESOURCES, RUNNING, THREAD, Waiter, Waiters
from shoal.util.state.source import Source
from shoal.util.state.waiting import PendingWork

DEADLOCK, SLOW_TASK = "deadlock", "slow task"

_SECOND_LOOK_S = 0.2
_SHORTEST_S = 1.0
_USUAL_TIMES = 3  # a task is not slow until it has taken this many times as long as is usual
_ENOUGH_PEERS = 3
_MAX_CAUSES = 5  # of each kind
_MAX_STEPS = 12


@dataclass
class Step:
    text: str
    id: str | None = None  # of its task or actor
    node_id: str | None = None
    pid: int | None = None
    file: str | None = None
    line: int | None = None
    function: str | None = None
    code: str | None = None


@dataclass
class Cause(PendingWork):
    """Its `count` is 1, and its `reason` its steps' texts and its advice."""

    held_up: int = 0  # calls and threads that wait for it, of those that were followed
    steps: list[Step] = field(default_factory=list)  # each waits for the next
    advice: str = ""


def find_causes(source: Source, about: bytes | None = None) -> list[Cause]:
    """`about` is the id of an object, a task or an actor: then only what that waits for."""
    look = _Look(source, about)
    if cycles := look.cycles():
        # Processes are not read at one instant, so only a cycle that stays is one.
        time.sleep(_SECOND_LOOK_S)
        stuck, look = look.graph.stuck, _Look(source, about)
        cycles = [cycle for cycle in look.cycles() if stuck.issuperset(cycle)]
    roots = look.slow_roots()
    for kind, found in (("deadlocks", cycles), ("slow tasks", roots)):
        if (more := len(found) - _MAX_CAUSES) > 0:
            source.caveats.append(f"There are {more} more {kind}. Ask about one by its id.")
    return [*map(look.deadlock, cycles[:_MAX_CAUSES]), *map(look.slow_task, roots[:_MAX_CAUSES])]


class _Look:
    def __init__(self, source: Source, about: bytes | None) -> None:
        self._scene = Scene(source, Target())
        waiters = Waiters(source, self._scene, [about] if about else [])
        self._all, self._tasks, self.graph = waiters.all, waiters.tasks, waiters.graph
        self._starts: list[Key] | None = None
        if about and ids.is_actor_id(about):
            calls = self._all[HOLDER, about].on if (HOLDER, about) in self._all else []
            self._starts = [about, *calls]
        elif about:
            self._starts = [ids.task_of(about)]

    def cycles(self) -> list[list[Key]]:
        return list(self.graph.cycles(self._starts))

    def _passes(self, key: Key) -> bool:
        """An actor keeps its resources when its call ends."""
        return self._all[key].kind != HOLDER

    def slow_roots(self) -> list[Key]:
        """Those that are silent first, then stragglers, then the oldest."""
        if self._starts is None:
            keys = [key for key in self._all if self._is_root(key) and self._stands_out(key)]
        else:
            keys = list(filter(self._is_root, self.graph.ahead_of(self._starts, self._passes)))
        return sorted(keys, key=self._rank, reverse=True)

    def _is_root(self, key: Key) -> bool:
        waiter = self._all[key]
        if waiter.on or waiter.process is None or waiter.thread is None:
            return False
        if waiter.kind == THREAD:  # of a silent process, in which no call could be made out
            threads = waiter.process.threads
            chosen = max(threads, key=lambda each: (each.holds_gil, each.name == "MainThread"))
            return waiter.thread is chosen and not any(each.call for each in threads)
        return waiter.kind == RUNNING

    def _stands_out(self, key: Key) -> bool:
        process, thread = self._all[key].process, self._all[key].thread
        assert process is not None and thread is not None
        if process.is_silent or thread.is_in_debugger:
            return True
        peers, usual_s = self._usual(key)
        if self._running_s(key) < max(_SHORTEST_S, _USUAL_TIMES * usual_s * bool(peers)):
            return False
        # Long polls and the like are meant to last, as are Shoal's own calls.
        if line_of(thread) is None or thread.is_coroutine:
            behind = [self._all[each] for each in self.graph.behind([key], self._passes)]
            return any(e.kind == RUNNING or (e.process and e.process.is_driver) for e in behind)
        return True

    def _usual(self, key: Key) -> tuple[int, float]:
        task = self._tasks.get(self._all[key].id)
        return (task.peers, task.usual_s) if task and task.peers >= _ENOUGH_PEERS else (0, 0.0)

    def _running_s(self, key: Key) -> float:
        thread = self._all[key].thread
        if thread and thread.call and thread.call.running_s is not None:
            return thread.call.running_s
        row = self._scene.actors.get(self._all[key].id)  # it is a constructor
        return time.time() - row.created_at if row else 0.0

    def _rank(self, key: Key) -> tuple[bool, bool, float]:
        process = self._all[key].process
        return bool(process and process.is_silent), bool(self._usual(key)[0]), self._running_s(key)

    # Words

    def deadlock(self, cycle: list[Key]) -> Cause:
        running = [index for index, key in enumerate(cycle) if self._all[key].kind == RUNNING]
        first = max(running, key=lambda index: self._running_s(cycle[index]), default=0)
        cycle = cycle[first:] + cycle[:first]
        waiters = [self._all[key] for key in cycle]
        steps = [self._waits(*pair) for pair in pairwise([*cycle, cycle[0]])]
        if any(each.thread and each.thread.wait and each.thread.wait.is_timed for each in waiters):
            advice = "Only a timeout will end this."
        elif any(each.kind == RESOURCES for each in waiters):
            advice = "Only more resources will end this. Hold fewer while waiting for others."
        else:
            advice = (
                "None of these can go on. Return the reference instead of waiting for it, raise "
                "max_concurrency, or use await in an async actor."
            )
        names = list(dict.fromkeys(each.name for each in waiters if each.kind == RUNNING))
        name = ", ".join(names[:3]) + ", ..." * (len(names) > 3)
        return self._cause(DEADLOCK, name, waiters[0], cycle, steps, advice)

    def slow_task(self, key: Key) -> Cause:
        root, towards = self._all[key], self.graph.behind([key], self._passes)
        assert root.process is not None and root.thread is not None
        kinds = {each: self._all[each].kind for each in reversed(towards)}
        starts = [each for each in self._starts or () if each in towards]
        starts += [each for kind in (THREAD, RUNNING) for each in kinds if kinds[each] == kind]
        path = [key] if key in (self._starts or ()) else starts[:1] or [key]
        while path[-1] != key:
            path.append(towards[path[-1]])
        steps = [self._waits(*pair) for pair in pairwise(path)]
        steps.append(self._step(root, self._progress(key)))
        handle = short_ids.of_object(root.id) if root.id else short_ids.of_process(root.process.id)
        advice = f"For more: shoal stack {handle}"
        return self._cause(SLOW_TASK, root.name, root, [key], steps, advice)

    def _progress(self, key: Key) -> str:
        root = self._all[key]
        process, thread = root.process, root.thread
        assert process is not None and thread is not None
        where = f"in pid {process.pid} on node {self._scene.node_name(process.id)}"
        time_ = duration(self._running_s(key))
        if thread.is_in_debugger:
            return f"{root.subject} is held for `shoal debug`, {where}."
        if not process.is_silent:
            text = f"{root.subject} has run for {time_}, {where}."
        else:
            holds = "holds the GIL" if thread.holds_gil else "does not answer"
            hint = ": it may be holding the GIL" * (not thread.holds_gil and bool(thread.frames))
            since = f" It was submitted {time_} ago." * (root.kind == RUNNING)
            text = f"{root.subject} {holds}, {where}{hint}.{since} {process.note}".rstrip()
        peers, usual_s = self._usual(key)
        return text + f" The median of {peers:,} others is {duration(usual_s)}." * bool(peers)

    def _waits(self, key: Key, next_key: Key) -> Step:
        waiter, others = self._all[key], len(set(self._all[key].on)) - 1
        if waiter.thread and waiter.thread.wait:
            others += waiter.thread.wait.unlisted
        more = f" and {others:,} more" * bool(others)
        text = f"{waiter.subject} {waiter.verb} {self._all[next_key].name}{more}{waiter.remark}."
        return self._step(waiter, text)

    def _step(self, waiter: Waiter, text: str) -> Step:
        step = Step(text, waiter.id.hex() or None)
        if waiter.process is not None:
            step.node_id, step.pid = ids.node_of(waiter.process.id).hex(), waiter.process.pid
        if waiter.thread is not None and (frame := line_of(waiter.thread)) is not None:
            step.file, step.line = frame.file, frame.line
            step.function, step.code = frame.function, frame.code
        return step

    def _cause(
        self, kind: str, name: str, first: Waiter, keys: list[Key], steps: list[Step], advice: str
    ) -> Cause:
        if (extra := len(steps) - _MAX_STEPS) > 1:
            half = _MAX_STEPS // 2
            steps[half:-half] = [Step(f"({extra} more wait in turn.)")]
        behind = self.graph.behind(keys, self._passes)
        held_up = sum(self._all[each].kind != RESOURCES for each in behind)
        reason = "\n".join([*(step.text for step in steps), advice])
        return Cause(kind, name, 1, reason, [], first.id.hex() or None, held_up, steps, advice)
