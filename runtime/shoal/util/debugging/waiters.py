"""Building the graph of waits from one look at a cluster.

Processes say which calls run and which objects those wait for, owners where the tasks of those
objects are, and the head what nodes and actors there are.
"""

from __future__ import annotations

import json
from dataclasses import dataclass

from msgspec.msgpack import encode

from shoal.model import ids, short_ids
from shoal.model.resources import CPU, Demand, to_floats
from shoal.model.specs import SYSTEM_GROUP
from shoal.util.debugging.looking import Scene
from shoal.util.debugging.room import Holder, Room
from shoal.util.debugging.wait_graph import Key, Vertex, WaitGraph
from shoal.util.state.source import Source
from shoal.wire.messages import head as api
from shoal.wire.messages.inspection import UNFINISHED
from shoal.wire.stacks import Process, Thread, Unfinished

_MAX_ROUNDS = 16
_MAX_TASKS = 100_000

# The kinds of waiter.
RUNNING = "running"  # a call that has started
THREAD = "thread"  # of a driver, or in a worker's background
UNSTARTED = "unstarted"  # a task or an actor
RESOURCES = "resources"
HOLDER = "holder"  # an actor, as what has resources


@dataclass
class Waiter(Vertex):
    kind: str = RUNNING
    name: str = ""
    subject: str = ""  # what begins a sentence about it
    verb: str = "waits for"  # and then comes the name of what it waits for
    remark: str = ""
    id: bytes = b""
    process: Process | None = None
    thread: Thread | None = None


class Waiters:
    def __init__(self, source: Source, scene: Scene, also: list[bytes]) -> None:
        """`also` are objects to follow, though no one may be waiting for them."""
        self.all: dict[Key, Waiter] = {}
        self.tasks: dict[bytes, Unfinished] = {}
        self._scene = scene
        self._processes = {each.id: each for each in scene.processes}
        self._in_line = {each for process in scene.processes for each in process.in_line}
        self._holders: list[Holder] = []
        groups: list[api.GroupRow] = source.ask(api.ListGroups(), list[api.GroupRow])
        self._groups = {row.spec.id: row for row in groups}
        for process in scene.processes:
            self._add_process(process)
        waited = [key for each in self.all.values() if each.kind != HOLDER for key in each.on]
        self._ask_owners(source, [*also, *waited, *self.all])
        for task in self.tasks.values():
            if task.id not in self.all:
                self.all[task.id] = self._unstarted(task)
        self.graph = WaitGraph(dict(self.all))

    def _add_process(self, process: Process) -> None:
        calls: list[Key] = []
        for index, thread in enumerate(process.threads):
            call, wait = thread.call, thread.wait
            waiter = Waiter(process=process, thread=thread)
            if wait is not None:
                tasks = [each if each in self._groups else ids.task_of(each) for each in wait.ids]
                waiter.on, waiter.needed = list(tasks), wait.needed
                waiter.remark = ", with a timeout" * wait.is_timed
            if call is not None:
                waiter.id, waiter.name = call.id, call.name
                waiter.subject = self._subject(call.name, process.actor_id)
                calls.append(call.id)
                self.all[call.id] = waiter
                if call.demand is not None:
                    self._hold(call.id, process, call.demand, lends_cpu=wait is not None)
            elif wait is not None or process.is_silent:
                title = self._scene.title(process)
                waiter.kind, waiter.name = THREAD, title[0].lower() + title[1:]
                is_whole = process.is_driver and thread.name == "MainThread"
                waiter.subject = f"The {waiter.name}" + f" ({thread.name})" * (not is_whole)
                self.all[process.id, index] = waiter
        self._note_blocked_loops(process)
        if (row := self._scene.actors.get(process.actor_id or b"")) is not None:
            name, key = f"actor {self._scene.actor_name(row.spec.id)}", (HOLDER, row.spec.id)
            self.all[key] = Waiter(calls, 1, None, HOLDER, name, f"A{name[1:]}", "is busy with")
            self.all[key].id = row.spec.id
            self._hold(key, process, row.spec.demand, lends_cpu=False)

    def _note_blocked_loops(self, process: Process) -> None:
        """A coroutine that blocks holds up the others of its event loop."""
        for thread in process.threads:
            if thread.is_coroutine and thread.call:
                if (blocker := self._blocker_of_loop(process, thread.call.group)) is not None:
                    waiter = self.all[thread.call.id]
                    waiter.on, waiter.needed = [blocker], 1
                    waiter.verb, waiter.remark = "waits for", ", which blocks its event loop"

    def _blocker_of_loop(self, process: Process, group: str) -> bytes | None:
        row = self._scene.actors.get(process.actor_id or b"")
        if row is not None and row.spec.is_async and group != SYSTEM_GROUP:
            for thread in process.threads:
                if not thread.is_coroutine and thread.call and thread.call.group == group:
                    return thread.call.id
        return None

    def _hold(self, key: Key, process: Process, demand: Demand, lends_cpu: bool) -> None:
        amounts = {name: n for name, n in demand.amounts if not (lends_cpu and name == CPU)}
        self._holders.append(Holder(key, ids.node_of(process.id), demand, amounts))

    def _subject(self, name: str, actor_id: bytes | None) -> str:
        if actor_id is None:
            return f"Task {name}"
        row = self._scene.actors.get(actor_id)
        return f"Call {name} of actor {(row and row.spec.name) or short_ids.of_object(actor_id)}"

    def _ask_owners(self, source: Source, keys: list[Key]) -> None:
        asked: set[bytes] = set()
        wanted = [key for key in keys if isinstance(key, bytes)]
        for _ in range(_MAX_ROUNDS):
            by_owner: dict[bytes, list[bytes]] = {}
            for task_id in map(ids.task_of, wanted):
                if task_id not in asked and task_id not in self.tasks:
                    asked.add(task_id)
                    by_owner.setdefault(ids.owner_of(task_id), []).append(task_id)
            if not by_owner or len(self.tasks) > _MAX_TASKS:
                return
            hints, wanted = {owner: encode(each) for owner, each in by_owner.items()}, []
            for _, tasks in source.survey(UNFINISHED, list[Unfinished], b"", list(hints), hints):
                for task in tasks:
                    self.tasks[task.id] = task
                    wanted += task.after

    def _unstarted(self, task: Unfinished) -> Waiter:
        subject = self._subject(task.name, task.actor_id)
        waiter = Waiter(kind=UNSTARTED, name=task.name, subject=subject, id=task.id)
        if task.after:
            waiter.on, waiter.needed = list(map(ids.task_of, task.after)), len(task.after)
            waiter.verb = "needs the result of"
        elif task.behind:
            waiter.on, waiter.needed, waiter.verb = [task.behind], 1, "keeps its place behind"
        elif task.worker_id:
            self._put_in_line(waiter, task)
        elif task.state == "PENDING_NODE_ASSIGNMENT":
            key = self._actor(task.actor_id) if task.actor_id else self._resources(task.demand)
            waiter.on, waiter.needed = [key], 1
        return waiter

    def _put_in_line(self, waiter: Waiter, task: Unfinished) -> None:
        if (process := self._processes.get(task.worker_id)) is None:
            return
        waiter.verb = "is in line behind"
        calls = [thread.call for thread in process.threads if thread.call]
        row = self._scene.actors.get(task.actor_id or b"")
        if process.is_silent:
            waiter.on = [each.id for each in calls] or [(process.id, 0)]
        elif row is None:  # it will be taken back, and run elsewhere
            waiter.on = [each.id for each in calls]
        elif (blocker := self._blocker_of_loop(process, task.group)) is not None:
            waiter.on, waiter.needed = [blocker], int(task.id in self._in_line)
            waiter.remark = ", which blocks its event loop"
        else:
            limit = row.spec.concurrency_groups.get(task.group, 1)
            limit = limit if task.group else row.spec.max_concurrency
            if len(ahead := [each.id for each in calls if each.group == task.group]) >= limit:
                waiter.on, waiter.needed = list(ahead), int(task.id in self._in_line)
                at_once = "one call" if limit == 1 else f"{limit} calls"
                waiter.remark = f", as its actor runs {at_once} at a time"

    def _actor(self, actor_id: bytes) -> Key:
        """While its constructor runs, that has its id."""
        row = self._scene.actors.get(actor_id)
        if actor_id not in self.all and row is not None:
            name = f"actor {self._scene.actor_name(actor_id)}"
            waiter = Waiter(kind=UNSTARTED, name=name, subject=f"A{name[1:]}", id=actor_id)
            is_unplaced = row.state in (api.PENDING_CREATION, api.RESTARTING)
            if is_unplaced and (HOLDER, actor_id) not in self.all:
                waiter.on, waiter.needed = [self._resources(row.spec.demand)], 1
            self.all[actor_id] = waiter
        return actor_id

    def _resources(self, demand: Demand) -> Key:
        if demand not in self.all:
            group = self._groups.get(demand.group_id or b"")
            room = Room(demand, self._scene.nodes.values(), group, self._holders)
            name = json.dumps(to_floats(demand.amounts), ensure_ascii=False)
            name += " in its placement group" * (group is not None)
            subject, verb = f"The {name}", "is held by"
            self.all[demand] = Waiter(room.holders(), 0, room.fits, RESOURCES, name, subject, verb)
        return demand
