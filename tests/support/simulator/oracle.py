"""Sees all that user code does and gets, and says when that breaks a promise.

An error, or a second run of a task, needs an excuse: something that happened and explains it.
"""

import pickle
import re
import zlib
from collections import Counter

from shoal.model import errors, ids
from shoal.model.resources import CPU, GPU, UNIT
from shoal.model.values import Failed
from simulator import deaths

_FAILURES = (errors.WorkerCrashedError, errors.NodeDiedError, errors.OutOfMemoryError)


class Violation(AssertionError):
    pass


def mix(*parts):
    return zlib.crc32(repr(parts).encode())


def item_count(salt):
    return salt % 5


class TaskRecord:
    def __init__(self, task_id, spec, parent, digest, dependencies, actor_id, has_refs, number):
        self.id = task_id
        self.spec = spec
        self.parent = parent
        self.digest = digest
        self.is_plain = not has_refs and actor_id is None
        self.dependencies = dependencies
        self.actor_id = actor_id
        self.number = number  # in order of submission
        self.cancelled = False
        self.runs = []


class Run:
    def __init__(self, client, invocation):
        self.client = client
        self.attempt = invocation.call.attempt
        self.running = True
        self.answered = self.raised = False


class ActorRecord:
    def __init__(self, spec):
        self.spec = spec
        self.in_order = spec.max_concurrency == 1
        self.acknowledged = False
        self.may_die = False  # user code has done what ends it
        self.restarts_asked = 0
        self.incarnations = []
        self.calls_run = 0


class Oracle:
    def __init__(self, world):
        self.tasks = {}
        self.actors = {}
        self.groups = {}
        self.happened = Counter()  # faults, and what user code did that works like one
        self.seen = Counter()  # what the run has exercised
        self._world = world
        self._puts = {}
        self._inside = {}  # the objects that each is inside of
        self._branches = set()
        self._ends = set()  # processes
        self._by_plan = set()  # those that ended so, and in time
        self._hosts = {}  # the heirs of each owner
        self._states = []  # each with the worker that saved it
        self._forebears = {}  # the first process of each actor that has moved with its state
        self._exposed = set()  # objects that a process held as it died, or as its link broke
        self._freed = set()
        self._removed_groups = set()
        self._reset = set()  # processes
        self._last_call = {}
        self._read = set()  # the owner of an object whose error was read, and who raised it

    def require(self, condition, text):
        if not condition:
            raise Violation(text)

    def _name(self, some_id):
        return self._world.name_of(some_id)

    def _any(self, *kinds):
        return sum(self.happened[kind] for kind in kinds)

    def _is_fenced(self, process_id):
        return ids.node_of(process_id) in self._world.lost_nodes

    def _has_failed(self, process_id):
        return (
            (process_id in self._ends and process_id not in self._by_plan)
            or self._is_fenced(process_id)
            or process_id in self._reset
        )

    def _has_died(self, owner_id):
        """Not by plan, in its own process or in an heir."""
        return any(map(self._has_failed, (owner_id, *self._hosts.get(owner_id, ()))))

    # What happens

    def on_put(self, object_id, digest, inside):
        self._puts[object_id] = digest
        self.on_contains(object_id, inside)

    def on_contains(self, object_id, inside):
        for inner in inside:
            self._inside.setdefault(inner, []).append(object_id)
            self._branches.add(object_id)

    def is_leaf(self, object_id):
        """Whether it is done, and neither its value nor its lineage holds a reference."""
        task = self.tasks.get(ids.task_of(object_id))
        is_done = task is not None and task.is_plain and any(run.answered for run in task.runs)
        return (is_done or object_id in self._puts) and object_id not in self._branches

    def on_submit(self, task_id, spec, parent, salt, dependencies, actor_id, has_refs):
        digest = mix(salt, *map(self._expected, dependencies))
        self.tasks[task_id] = TaskRecord(
            task_id, spec, parent, digest, dependencies, actor_id, has_refs, len(self.tasks)
        )

    def on_cancel(self, task, force):
        task.cancelled = True
        self.happened["forced cancel"] += force

    def on_free(self, object_id):
        self._freed.add(object_id)
        self.happened["free"] += 1

    def on_actor_created(self, spec, arguments):
        self.on_contains(spec.id, arguments)
        record = self.actors[spec.id] = ActorRecord(spec)
        return record

    def on_actor_killed(self, actor_id, restart):
        record = self.actors[actor_id]
        record.restarts_asked += restart
        record.may_die |= not restart
        self.happened["actor killed"] += 1

    def on_exit_actor(self, actor_id):
        self.actors[actor_id].may_die = True

    def on_group_removed(self, group_id):
        self._removed_groups.add(group_id)
        self.happened["group removed"] += 1

    def on_ending(self, worker):
        if worker.ending.is_planned and (worker.is_in_time or not worker.is_hurried):
            self._by_plan.add(worker.process.id)
            if worker.actor is None and not worker.is_hurried:
                unsent = [link for link in worker.inbox.callers if link.backlog_bytes]
                lost = [*worker.pinned, *unsent]
                self.require(not lost, f"{worker.process.name} retired, and took along {lost}")

    def on_hurried(self, worker):
        if (running := worker.running) is not None:
            caller = self._world.clients[ids.owner_of(running.call.task_id)]
            self.require(
                self._any("deadline") or (caller.is_worker and caller.has_left_its_tasks()),
                f"{worker.process.name} was cut short in mid-task, with nothing to excuse it",
            )

    def on_inherited(self, heir, estate):
        hosts = self._hosts.setdefault(estate.id, [])
        self.seen["inherited again" if hosts else "inherited"] += 1
        self.seen["inherited task"] += bool(estate.tasks.pending)
        hosts.append(heir.process.id)

    def on_saved(self, worker, state):
        """Returns the number that stands for it."""
        self._states.append((worker.process.id, state))
        return len(self._states) - 1

    def on_restored(self, worker, number):
        saver, state = self._states[number]
        self.seen["moved actor"] += 1
        self.seen["actor moved again"] += saver in self._forebears
        if not self._blows(self.actors[worker.actor.id]):
            self._forebears[worker.process.id] = self._forebears.get(saver, saver)
        return state

    def on_actor_call(self, worker):
        record = self.actors[worker.actor.id]
        if record.spec.is_movable and not (self._blows(record) or self._has_slept(record.spec.id)):
            self.require(
                worker.memory.calls_run == record.calls_run,
                f"{worker.process.name} has lost its state, though nothing had failed",
            )
        record.calls_run += 1

    def may_lose_calls(self, spec):
        return self._blows(self.actors[spec.id]) or self._may_end(self.actors[spec.id])

    def on_process_ended(self, client, _how):
        self._ends.add(client.process.id)
        if client.process.id not in self._by_plan:
            if client.is_worker:
                deaths.check_cause(self._world, client)
                for owner_id in client.heir.estates:  # `TakeOver` may be on its way
                    self._hosts.setdefault(owner_id, []).append(client.process.id)
            deaths.expect_notice(self._world, client)
            self.expose(client)
            self.happened["death"] += 1
            self.happened["death of a task's worker"] += client.is_worker and not client.actor

    def expose(self, client):
        for owner in client.owners():
            self._exposed.update(owner.references.entries)

    def on_reset(self, processes):
        self.happened["reset"] += 1
        for process in processes:
            if (client := self._world.clients.get(process.id)) is not None:
                self._reset.add(process.id)
                self.expose(client)

    def _is_exposed(self, object_id, visited=()):
        outer = [each for each in self._inside.get(object_id, ()) if each not in visited]
        return object_id in self._exposed or any(
            self._is_exposed(each, (*visited, object_id)) for each in outer
        )

    def on_kill_by_agent(self, process):
        client = self._world.clients[process.id]
        if client.actor is None and client.running is not None:
            group_id = client.running.target.spec.demand.group_id
            is_deaf = process.is_stalled() and not client.is_hurried
            if is_deaf and client.node.agent.pool.by_id[process.id].overstayed:
                self.on_hurried(client)  # the order needs its excuse all the same
                self.happened["killed"] += 1  # by the stall: it could not read that it must hurry
                return
            self.require(
                self._any("death", "forced cancel", "reset", "lost node", "deadline", "memory")
                or group_id in self._removed_groups
                or client.is_hurried,
                f"{process.name} was killed in mid-task, with nothing to excuse it",
            )

    # Running

    def on_start(self, client, invocation):
        task, run = self.tasks[invocation.call.task_id], Run(client, invocation)
        if not self._is_fenced(client.process.id):
            if task.runs or run.attempt:
                self._check_repeat(task, run)
            if task.actor_id is None:
                self._check_resources(client.node)
            elif self.actors[task.actor_id].in_order:
                self._check_order(task, invocation.link)
        task.runs.append(run)
        client.has_worked = True
        self.seen["task" if task.actor_id is None else "actor call"] += 1
        return run

    def on_set_aside(self, invocation, run):
        self.seen["set aside"] += 1
        self.tasks[invocation.call.task_id].runs.remove(run)

    def on_stop(self, run):
        run.running = False

    def _check_repeat(self, task, run):
        name, owner = self._name(task.id), ids.owner_of(task.id)
        self.require(
            all(each.attempt != run.attempt for each in task.runs),
            f"attempt {run.attempt} of {name} started twice",
        )
        if not task.runs:
            return
        last = task.runs[-1]
        self.seen["rebuild" if last.answered and not last.raised else "retry"] += 1
        self.require(
            task.spec.max_retries < 0
            or len(task.runs) <= task.spec.max_retries + self._any("deadline", "memory"),
            f"{name} started more often than max_retries={task.spec.max_retries} allows",
        )
        self.require(
            self._any("lost node", "damage", "reset")
            or (last.raised and task.spec.retry_exceptions)
            or self._has_failed(last.client.process.id)
            or ((last.raised or last.client.is_hurried) and self._any("deadline"))
            or self._has_died(owner),
            f"{name} started again, though nothing had failed",
        )
        for other in task.runs:
            self.require(
                not other.running or self._has_failed(other.client.process.id) or self._reset,
                f"{name} runs on {other.client.process.name} and {run.client.process.name} at once",
            )

    def _check_order(self, task, link):
        if any(run.answered for run in task.runs):
            return  # a result that is being rebuilt, or an exception that is retried
        caller = self._forebears.get(owner := ids.owner_of(task.id), owner)
        for line in [link] if task.runs or self._reset else [link, (caller, task.actor_id)]:
            last = self._last_call.get(line, task)
            self.require(
                last.number <= task.number,
                f"{self._name(task.id)} started after the later call {self._name(last.id)}",
            )
            self._last_call[line] = task

    def _check_resources(self, node):
        used = Counter()
        for process in node.machine.processes:
            if (worker := self._world.clients.get(process.id)) is None:
                continue
            if running := worker.running:
                amounts = dict(running.target.spec.demand.amounts)
                amounts[CPU] = 0 if worker.has_lent else amounts.get(CPU, 0)
            elif actor := worker.actor:
                amounts = dict(actor.demand.amounts)
            else:
                continue
            used[CPU] += amounts.get(CPU, 0)
            self.require(bool(worker.gpu_ids) == (GPU in amounts), f"{process.name}: wrong GPUs")
            for device in worker.gpu_ids:
                used[device] += min(amounts[GPU], UNIT)
        for name, amount in used.items():
            limit = node.info.total.amounts.get(CPU, 0) if name == CPU else UNIT
            what = name if name == CPU else f"of GPU {name}"
            self.require(amount <= limit, f"{node.info.name} runs work that needs more {what}")

    def on_construct(self, client, order):
        record = self.actors[order.spec.id]
        if not self._is_fenced(client.process.id):
            for other in record.incarnations:
                self.require(
                    not other.process.alive or self._is_fenced(other.process.id),
                    f"{other.process.name} and {client.process.name} are the same actor",
                )
            self._check_resources(client.node)
        self.seen["restart" if record.incarnations else "actor"] += 1
        self.seen["woken actor"] += self._has_slept(order.spec.id)
        record.incarnations.append(client)

    def _has_slept(self, actor_id):
        return self._world.head.actors.rows[actor_id].turn > 0

    # What user code gets

    def on_copied(self, copy_id, original_id):
        self.seen["stored copy"] += 1
        self._puts[copy_id] = self._expected(original_id)

    def _expected(self, object_id):
        if object_id in self._puts:
            return self._puts[object_id]
        return mix(self.tasks[ids.task_of(object_id)].digest, ids.index_of(object_id))

    def on_value(self, client, object_id, digest):
        self.seen[
            "value" if ids.owner_of(object_id) == client.process.id else "borrowed value"
        ] += 1
        self.require(digest == self._expected(object_id), f"{self._name(object_id)} is wrong")

    def on_stream_end(self, client, completion, taken, expected):
        self.seen["stream"] += 1
        if type(completion.value) is Failed:
            self.on_error(client, completion.id, completion.value)
        else:
            name = self._name(completion.id)
            self.require(taken == expected, f"{name} gave {taken} items of {expected}")

    def on_error(self, client, object_id, failed):
        if self._is_fenced(client.process.id):
            return
        if client.actor is not None and self._is_doomed(client.actor.id):
            return  # its creator has let go of its arguments
        name = self._name(object_id)
        if failed.from_task:
            raisers = {
                mix(task.id)
                for task in self._upstream(object_id)
                if any(run.raised for run in task.runs)
            }
            raiser = int(pickle.loads(failed.data)[0])
            self.require(raiser in raisers, f"{name} has another's error")
            if mix(ids.task_of(object_id)) == raiser and client.actor is None:
                self._read.add((ids.owner_of(object_id), raiser))
            return
        error = pickle.loads(failed.data)
        self.seen[type(error).__name__] += 1
        if "last handle" in str(error) and not failed.dependent:
            self.require(not self._may_wake(object_id), f"{name} was not rebuilt: {error}")
        self.require(
            self._is_excused(error),
            f"{client.process.name} got {type(error).__name__} for {name}, with nothing to excuse "
            f"it: {error}",
        )

    def _may_wake(self, object_id):
        """Whether it is the result of a call that its actor's creator made, and could repeat."""
        task = self.tasks.get(ids.task_of(object_id))
        if task is None or (record := self.actors.get(task.actor_id)) is None:
            return False
        is_own = ids.owner_of(task.id) == ids.owner_of(task.actor_id)
        return is_own and record.spec.max_restarts < 0 and not self._may_end(record)

    def on_unread(self, client, text):
        self.seen["unread error"] += 1
        who = client.process.name
        asked_for = re.search("was cancelled|it was killed|exit_actor|last handle|removed", text)
        self.require(not asked_for, f"{who} reported what user code asked for: {text}")
        if raiser := re.match(r"Unhandled error: (\d+) ", text):
            self.require(
                (client.process.id, int(raiser[1])) not in self._read
                or self._any("death", "lost node", "damage", "reset")
                or self._has_failed_a_borrower_s_task(int(raiser[1])),
                f"{who} reported an error that was read: {text}",
            )

    def _has_failed_a_borrower_s_task(self, raiser):
        """From there on it counts as another error, which that task's owner answers for."""
        return any(
            mix(source.id) == raiser
            for task in self.tasks.values()
            for argument in task.dependencies
            if ids.owner_of(argument) != ids.owner_of(task.id)
            for source in self._upstream(argument)
        )

    def _is_doomed(self, actor_id):
        return self.actors[actor_id].may_die or actor_id not in self._world.head.actors.recipes

    def _upstream(self, object_id):
        found, todo = {}, [object_id]
        while todo:
            if (task := self.tasks.get(ids.task_of(todo.pop()))) and task not in found:
                found[task] = None
                todo += task.dependencies
        return found

    def _is_excused(self, error):
        kind, about = type(error), bytes.fromhex(getattr(error, "object_ref_hex", ""))
        if kind is errors.TaskCancelledError:
            task = self.tasks[bytes.fromhex(re.search(r"\((\w+)\)", str(error))[1])]
            while task is not None and not task.cancelled:
                task = self.tasks.get(task.parent)
            return task is not None
        if kind is errors.OwnerDiedError:
            return self._has_died(ids.owner_of(about)) or self._is_exposed(about)
        if kind is errors.ReferenceCountingAssertionError:
            return self._is_exposed(about)
        if kind is errors.ObjectFreedError:
            return about in self._freed
        if kind in (errors.ObjectReconstructionFailedError, errors.ObjectLostError):
            return self._any("lost node", "damage", "reset")
        if retries := re.search(r"max_retries=(-?\d+)", str(error)):
            # Each retry, and each rebuild, takes a failure of its own.
            failures = self._any("death", "lost node", "deadline", "reset", "damage", "memory")
            if kind in _FAILURES and not 0 <= int(retries[1]) < failures + self.seen["retry"]:
                return False
        if kind is errors.NodeDiedError:
            return self._any("lost node", "deadline", "reset")
        if kind in (errors.WorkerCrashedError, errors.RaySystemError):
            return self._any("death of a task's worker", "reset")
        if kind is errors.OutOfMemoryError:
            return self._any("memory")
        if kind is errors.TaskUnschedulableError:  # it is pinned to a node that has gone
            nodes = self._world.nodes.values()
            return any(
                node.id in self._world.lost_nodes or node.agent.cluster.draining
                for node in nodes
                if node.id.hex() in str(error) or node.info.name in str(error).split()
            )
        if kind is errors.TaskPlacementGroupRemoved:
            return any(map(self._is_group_gone, self.groups))
        if isinstance(error, errors.RayActorError):
            record = self.actors[bytes.fromhex(error.actor_id)]
            if "last handle" in str(error) and self._any("lost node", "damage", "reset"):
                return True  # a rebuilding needed it, and `_may_wake` has not objected
            blows = self._blows(record)
            return self._may_end(record) or (
                blows > 0
                if kind is errors.ActorUnavailableError
                else 0 <= record.spec.max_restarts < blows
            )
        return False

    def _is_group_gone(self, group_id):
        spec = self.groups[group_id]
        job_ended = self._has_failed(spec.job_id)
        return group_id in self._removed_groups or (job_ended and not spec.detached)

    def _may_end(self, record):
        spec = record.spec
        creator_failed = self._has_died(ids.owner_of(spec.id))
        return (
            record.may_die
            or (spec.demand.group_id is not None and self._is_group_gone(spec.demand.group_id))
            or (creator_failed and not (spec.detached and record.incarnations))
            or (not spec.detached and (self._is_exposed(spec.id) or self._has_failed(spec.job_id)))
        )

    def check_restarts(self, rows):
        for row in rows:
            self.require(
                row.restarts <= self._blows(self.actors[row.spec.id]),
                f"{self._name(row.spec.id)} was charged a restart that no failure explains",
            )

    def _blows(self, record):
        return record.restarts_asked + self._any("killed", "lost node", "deadline", "reset")

    def on_node_dead(self, node, reason):
        if not reason.startswith("it was drained") or "deadline" in reason:
            self.require(
                not node.process.alive or "deadline" in reason or self._world.was_silent(node),
                f"{node.info.name} was declared dead, though it was well: {reason}",
            )
