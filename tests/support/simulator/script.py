"""Seeded user code: what drivers, tasks and actors do.

A script never deadlocks by its own fault, so any wait that does not end is a bug. That takes two
rules. Code that holds what it cannot lend (an actor, a GPU, a bundle) waits only with a timeout,
and so does a task for a reference that came through an actor. And actors and groups draw on a
budget that always leaves room for the largest task.
"""

from functools import partial
from random import Random

from msgspec.structs import replace

from shoal.model import ids
from shoal.model.resources import CPU, GPU, Demand, to_amounts
from shoal.model.specs import DYNAMIC, STREAMING, ActorSpec, GroupSpec, Scope, TaskSpec
from shoal.wire.messages.head import ActorRow, FindActor, KvGet, KvPut
from simulator.client import HUGE, LARGE, SMALL, TINY, Ref, holders
from simulator.estate_steps import EstateSteps
from simulator.invoker import Raised
from simulator.oracle import item_count

SLOT = "slot"  # a custom resource of which every node has plenty

# How often each step is taken, in the runs that have it at all.
_USUAL_STEPS = {"task": 8, "get": 4, "drop": 3, "pause": 2}
_OPTIONAL_STEPS = {
    "burst": 1, "put": 2, "wait": 1, "stream": 2, "cancel": 1, "free": 0.3, "actor": 2, "call": 8,
    "look_up": 1, "kill": 0.5, "group": 1, "remove_group": 0.3, "key_value": 0.3, "unbox": 1,
    "hire": 1, "give": 2, "put_twice": 2,
    "commission": 1, "capture": 0.5, "pickle": 0.3, "unpickle": 0.5, "relay": 0.5, "meet": 0.3,
}  # fmt: skip
_ESTATE_EMPHASES = [
    {"commission": 16, "unpickle": 2, "unbox": 2},
    {"commission": 10, "actor": 3, "call": 8, "give": 2, "relay": 3, "meet": 2},
    {"commission": 4, "relay": 14, "meet": 5, "call": 4, "pickle": 1},
]
# What user code does that excuses errors.
_HARMS = ("cancel", "free", "kill", "remove_group", "look_up", "raise", "force", "pinned")
_EMPHASES = [
    {},
    {"task": 20, "drop": 12, "get": 2, "pause": 4},  # long lineage
    {"actor": 6, "call": 20, "task": 3},
    {"actor": 4, "call": 10, "group": 4, "kill": 1},
    {"hire": 8, "pause": 6},  # results that outlive their actors
    {"stream": 5, "cancel": 3, "burst": 2},
    _ESTATE_EMPHASES[0],
]
_FEATURES = (
    "raise", "force", "exit", "gpu", "affinity", "pinned", "max_calls", "hog", "detached", "env"
)  # fmt: skip


class ActorExit(Exception):
    pass


class Workload:
    """What the scripts of one run share. Each run leaves things out, to go deep in the rest."""

    def __init__(self, rng, shapes, has_estates=False):
        self.steps = _USUAL_STEPS | {k: v for k, v in _OPTIONAL_STEPS.items() if rng.random() < 0.6}
        self.steps |= rng.choice(_ESTATE_EMPHASES if has_estates else _EMPHASES)
        self.features = {each for each in _FEATURES if rng.random() < 0.4}
        if has_estates:
            self.steps |= {"task": 3, "rest": 3}
        if has_estates and rng.random() < 0.7:
            self.steps = {name: each for name, each in self.steps.items() if name not in _HARMS}
            self.features.difference_update(_HARMS)
        self.sizes = rng.choice([[TINY, SMALL, LARGE, HUGE], [TINY] * 4 + [LARGE], [LARGE, HUGE]])
        self.retries = rng.choice([[3], [0, 1, 3], [-1], [0, 3, -1]])
        self.nesting = rng.choice([0, 0.3, 0.6])
        self.counts = rng.choice([[0, 0, 1, 1, 2], [0, 1, 2, 4]])  # of references passed at once
        self.longest_pause_s = rng.choice([0.002, 0.05, 0.5])
        self.programs = {}  # by a task's target, in place of seeded steps
        self.pickles = {}  # by job: the ids that its tasks have pinned
        self.has_gpus = any(gpus for _, gpus in shapes)
        self.budget = {
            "tasks": 150,
            "actors": 8,
            "groups": 3,
            CPU: sum(cpus - 1 for cpus, _ in shapes if cpus) - 1,
            GPU: sum(gpus for _, gpus in shapes) - 1,
        }

    def spend(self, what, amount=1):
        if enough := self.budget[what] >= amount:
            self.budget[what] -= amount
        return enough


class Script(EstateSteps):
    def __init__(self, client, scope):
        self.held = []  # references and handles
        self._client = client
        self._world = client.process.world
        self._load = self._world.workload
        self._oracle = client.oracle
        self._scope = scope
        self._rng = Random(0)
        self._task_id = None
        self._can_lend = True
        self._result = None
        self._streams = []
        self._groups = []
        self._found = []  # ids of actors, whose handles are not counted

    def close(self):
        while self._streams:
            self._abandon(*self._streams.pop())
        self._client.drop(self.held)
        self.held.clear()

    # Whole programs

    def run_driver(self, seed, steps):
        self._rng = Random(seed)
        yield from self._steps(steps)
        while self._streams:
            yield from self._consume(*self._streams.pop(), 99)
        seen = set()
        while unseen := [ref for ref in self._objects() if ref.id not in seen]:
            seen.add(unseen[0].id)
            yield from self._get(unseen[0])
        while self._lacks_a_copy():
            yield from self._client.process.sleep(0.3)
        self.close()
        self._groups = [spec for spec in self._groups if not spec.detached]
        while self._groups:
            yield from self._remove_group()

    def _lacks_a_copy(self):
        """A reset or damage can take a copy away without its owner's hearing of it."""
        world, happened = self._world, self._oracle.happened
        if happened["reset"] or happened["damage"] or self._client.node.id in world.lost_nodes:
            return False
        staying = [node for node in world.live_nodes() if not node.agent.cluster.draining]
        return any(
            len(holders(world, key)) < min(wish.copies, len(staying))
            for key, wish in self._client.owner.redundancy.wishes.items()
        )

    def run_call(self, salt, invocation):
        client, spec, rng = self._client, invocation.target.spec, Random(salt)
        self._rng, self._task_id = rng, invocation.call.task_id
        amounts = dict(spec.demand.amounts)
        self._can_lend = not (client.actor or spec.demand.group_id or set(amounts) - {CPU})
        if spec.target == "quick":
            return
        if spec.target == "box":
            yield from self._box()
            return
        if (program := self._load.programs.get(spec.target)) is not None:
            self._result = (yield from program(client, self.held)) or ([], TINY)
            return
        if (program := getattr(self, f"_as_{spec.target}", None)) is not None:
            yield from program(salt)
            return
        if client.actor is not None:
            self.keep(self._some(self.held))
            # One that could lead back to this call's result would make a cycle, and leak.
            kept = [ref for ref in client.stash if self._oracle.is_leaf(ref.id)]
            self.held += [Ref(client.copy(ref).entry, True) for ref in self._some(kept)]
        yield from self.pause()
        if self._scope.depth < 3 and rng.random() < self._load.nesting:
            yield from self._steps(rng.randint(1, 4))
        if self._has("raise", 0.1) and invocation.call.attempt <= rng.randint(0, 3):
            raise Raised(self._some(self.held))
        if client.actor is not None and self._has("exit", 0.03):
            self._oracle.on_exit_actor(client.actor.id)
            raise ActorExit

    def construct(self, arguments):
        self._rng = Random(self._client.actor.id)
        self.keep(arguments)
        self._client.drop(arguments)
        yield from self.pause()
        if self._has("raise", 0.1):
            raise Raised

    def keep(self, refs):
        """For a while only: an actor that kept its own handle would never end."""
        client = self._client
        for ref in map(client.copy, refs):
            client.stash.append(ref)
            client.process.call_later(self._rng.random(), partial(self._unstash, ref))

    def _unstash(self, ref):
        if ref in self._client.stash:
            self._client.stash.remove(ref)
            self._client.drop([ref])

    def result(self):
        """The references inside one of the call's results, and its size."""
        return self._result or (self._some(self.held), self._rng.choice(self._load.sizes))

    # Choices

    def _steps(self, count):
        names, weights = zip(*self._load.steps.items(), strict=True)
        for name in self._rng.choices(names, weights, k=count):
            yield from getattr(self, f"_{name}", self.pause)() or ()

    def _has(self, feature, share):
        return self._rng.random() < share and feature in self._load.features

    def _some(self, refs):
        return self._rng.sample(refs, min(self._rng.choice(self._load.counts), len(refs)))

    def _objects(self):
        return [ref for ref in self.held if not ids.is_actor_id(ref.id)]

    def _one(self, choices):
        return self._rng.choice(choices) if choices else None

    def _an_actor(self):
        return self._one([ref.id for ref in self.held if ids.is_actor_id(ref.id)] + self._found)

    def _timeout_s(self, risky):
        is_safe = self._task_id is None or (self._can_lend and not risky)
        return None if is_safe and self._rng.random() < 0.9 else self._rng.random() * 0.5

    def _arguments(self):
        size = LARGE if self._rng.random() < 0.05 else TINY
        top = self._some(self._objects()) + self._objects()[-1:] * (self._rng.random() < 0.3)
        return self._rng.getrandbits(30), top, self._some(self.held), size

    def _inner_scope(self, detached=False):
        env = '{"env_vars":{}}' if self._has("env", 0.2) else self._scope.runtime_env
        return Scope(env, self._scope.depth + 1, None, detached or self._scope.detached)

    def _usable_groups(self):
        """Its own, or those that its driver could have passed on."""
        if self._task_id is None:
            return self._groups
        rows, job_id = self._world.head.groups.rows.values(), self._client.job.id
        return [row.spec for row in rows if row.spec.job_id == job_id]

    def _in_group(self, amounts=None):
        spec = self._rng.choice(self._usable_groups())
        index = self._rng.randrange(-1, len(spec.bundles))
        amounts = amounts or {k: 1 for k, _ in spec.bundles[0].amounts}
        return Demand(to_amounts(amounts), group_id=spec.id, bundle_index=index)

    def _task_demand(self):
        rng = self._rng
        if self._usable_groups() and rng.random() < 0.4:
            return self._in_group()
        if self._load.has_gpus and self._has("gpu", 0.3):
            return Demand(to_amounts({GPU: rng.choice([0.5, 1])}))
        amounts = to_amounts({CPU: rng.choice([1, 1, 1, 1, 0.5, 2])})
        if self._has("pinned", 0.15):
            nodes = [key for key, node in self._world.nodes.items() if node.agent.cluster.joined]
            return Demand(to_amounts({SLOT: 1}), node_id=rng.choice(nodes))
        if self._has("affinity", 0.4):
            node_id = rng.choice(list(self._world.nodes))
            return Demand(amounts, node_id=node_id, soft=True, spill=True)
        return Demand(amounts, spread=rng.random() < 0.2)

    def _spec(self, num_returns, demand=None):
        """A method's, if there is no demand."""
        rng, name = self._rng, self._rng.choice(["f", "g"])
        lends = demand and not demand.group_id and demand.amounts[0][0] == CPU
        retries = rng.choice(self._load.retries)
        return TaskSpec(
            f"{name}(max_retries={retries})",
            name,
            name.encode() if demand else b"",
            demand or Demand(),
            self._inner_scope() if demand else Scope(),
            num_returns,
            retries,
            retry_exceptions=self._has("raise", 0.5),
            max_calls=int(bool(demand) and self._has("max_calls", 0.2)),
            backpressure=rng.choice([0, 1, 2]) if num_returns == STREAMING and lends else 0,
        )

    # Steps

    def pause(self):
        seconds = self._rng.random() ** 3 * self._load.longest_pause_s
        if self._has("hog", 0.2):
            self._client.process.stall(4 * seconds)
        yield from self._client.process.sleep(seconds)

    def _submit(self, spec, arguments, actor_id=None):
        if not self._load.spend("tasks"):
            return
        refs, stream = yield from self._client.submit(spec, *arguments, actor_id, self._task_id)
        if spec.num_returns == STREAMING:
            self._streams.append((stream, refs[0], item_count(arguments[0])))
        else:
            self.held += refs

    def _num_returns(self):
        generators = [STREAMING, STREAMING, DYNAMIC] if "stream" in self._load.steps else []
        return self._rng.choice([1] * 10 + [0, 2, 3] + generators)

    def _task(self):
        spec = self._spec(self._num_returns(), self._task_demand())
        for _ in range(self._rng.choice([1, 1, 1, 3])):
            yield from self._submit(spec, self._arguments())

    def _burst(self):
        """Enough short tasks to queue up on a worker, and now and then a slow one among them."""
        demand, scope = Demand(to_amounts({CPU: 1})), self._inner_scope()
        retries = self._rng.choice(self._load.retries)
        for _ in range(self._rng.randint(3, 25)):
            target = "quick" if self._rng.random() < 0.85 else "slow"
            name = f"burst(max_retries={retries})"
            spec = TaskSpec(name, target, b"burst", demand, scope, max_retries=retries)
            yield from self._submit(spec, (self._rng.getrandbits(30), [], [], TINY))

    def _unbox(self):
        """Boxes in boxes, each of another owner, and each let go as soon as it is open."""
        if self._task_id is None:
            ref = yield from self._order_box()
            while ref is not None:
                ref = yield from self._open(ref)

    def _box(self):
        inner = (yield from self._order_box()) if self._scope.depth < 3 else None
        if inner is not None:
            yield from self._open(inner)
        box = yield from self._client.put(self._rng.getrandbits(30), list(self.held), SMALL)
        self.held.append(box)
        self._result = [box], TINY

    def _order_box(self):
        demand, count = Demand(to_amounts({CPU: 1}), spread=True), len(self.held)
        spec = TaskSpec("box(max_retries=3)", "box", b"box", demand, self._inner_scope(), 1, 3)
        yield from self._submit(spec, (self._rng.getrandbits(30), [], [], TINY))
        return self._one(self.held[count:])

    def _open(self, box):
        count = len(self.held)
        if type(result := (yield from self._client.get(box))) is tuple:
            self.held += result[1]
        inner = self._one(self.held[count:])
        self.held.remove(box)
        self._client.drop([box])
        return inner

    def _call(self):
        if (actor_id := self._an_actor()) is not None:
            for _ in range(self._rng.randint(1, 3)):
                yield from self._submit(
                    self._spec(self._num_returns()), self._arguments(), actor_id
                )

    def _put(self):
        self.held.append((yield from self._client.put(self._rng.getrandbits(30), *self.result())))

    def _give(self):
        if (actor_id := self._an_actor()) is not None:
            content = self._rng.getrandbits(30), *self.result()
            if ref := (yield from self._client.put_for(actor_id, *content, self._rng.random())):
                self.held.append(ref)
                if "put_twice" in self._load.steps:
                    yield from self._client.keep_copies(ref, 2)

    def _put_twice(self):
        content = self._rng.getrandbits(30), *self.result()
        if ref := (yield from self._client.put_to_keep(*content, self._scope.detached)):
            self.held.append(ref)
            yield from self._client.keep_copies(ref, self._rng.choice([2, 2, 3]))

    def _get(self, ref=None):
        timeout_s = None
        if ref is None:
            if (ref := self._one(self._objects())) is None:
                return
            timeout_s = self._timeout_s(ref.risky)
        if type(result := (yield from self._client.get(ref, timeout_s))) is tuple:
            self.held += result[1]

    def _wait(self):
        if (ref := self._one(self._objects())) is not None:
            yield from self._client.wait_until_local(ref, self._timeout_s(ref.risky))

    def _drop(self):
        for ref in self._some(self.held):
            self.held.remove(ref)
            self._client.drop([ref])

    def _stream(self):
        if self._streams:
            yield from self._consume(*self._streams.pop(0), self._rng.choice([1, 2, 99, 99]))

    def _consume(self, stream, completion, expected, most):
        try:
            for taken in range(most):
                timeout_s = self._timeout_s(completion.risky)
                if not (yield from self._client.block(stream.is_ready, timeout_s)):
                    return
                if not stream.items:
                    self._client.owner.unread.on_read([completion.entry])
                    self._oracle.on_stream_end(self._client, completion.entry, taken, expected)
                    return
                self.held.append(Ref(stream.take(), completion.risky))
                if self._rng.random() < 0.3:
                    timeout_s = self._timeout_s(completion.risky)
                    result = yield from self._client.get(self.held[-1], timeout_s)
                    self.held += result[1] if type(result) is tuple else []
        finally:
            self._abandon(stream, completion, expected)

    def _abandon(self, stream, completion, _expected):
        self._client.owner.tasks.abandon(stream)
        self._client.drop([completion])

    def _cancel(self):
        ref = self._one(self._objects()[-4:])
        if ref is not None and (task := self._oracle.tasks.get(ids.task_of(ref.id))) is not None:
            force = task.actor_id is None and self._has("force", 0.5)
            self._oracle.on_cancel(task, force)
            self._client.owner.cancel(ref.entry, force, self._rng.random() < 0.5)

    def _free(self):
        if (ref := self._one(self._objects())) is not None:
            self._oracle.on_free(ref.id)
            self._client.owner.free(ref.entry)

    def _actor(self, **options):
        client, rng, load = self._client, self._rng, self._load
        if not load.spend("actors"):
            return
        if self._usable_groups() and rng.random() < 0.4:
            demand = self._in_group({SLOT: 1})
        elif self._has("gpu", 0.4) and load.spend(GPU):
            demand = Demand(to_amounts({GPU: rng.choice([0.5, 1])}))
        elif rng.random() < 0.5 and load.spend(CPU):
            demand = Demand(to_amounts({CPU: 1}))
        else:
            demand = Demand(needs_cpu_node=True)
        detached = self._task_id is None and self._has("detached", 0.4)
        named = self._task_id is None and (detached or rng.random() < 0.3)
        spec = ActorSpec(
            client.owner.new_id(ids.ACTOR_INDEX),
            client.job.id,
            "Actor",
            b"class",
            b"",
            demand,
            self._inner_scope(detached),
            name=rng.choice("abc") if named else "",
            detached=detached,
            max_restarts=rng.choice([0, 1, -1, -1]),
            max_concurrency=rng.choice([1, 1, 1, 3]),
            movable=rng.choice([None, None, True, True, False]),
        )
        handle = yield from client.create_actor(replace(spec, **options), *self._arguments())
        if handle is not None:
            self.held.append(handle)
        elif self._oracle.actors[spec.id].acknowledged:
            self._found.append(spec.id)

    def _hire(self):
        """An actor for a few calls, whose results are kept and whose handle is not."""
        count = len(self.held)
        yield from self._actor()
        for handle in self.held[count:]:
            for _ in range(self._rng.randint(1, 3)):
                spec = self._spec(self._num_returns())
                yield from self._submit(spec, self._arguments(), handle.id)
            self.held.remove(handle)
            self._client.drop([handle])

    def _look_up(self):
        if self._task_id is None:
            name = self._rng.choice("abc")
            if row := (yield from self._client.ask(FindActor(name, ""), ActorRow | None)):
                self._oracle.actors[row.spec.id].may_die |= not row.spec.detached
                self._found.append(row.spec.id)

    def _kill(self):
        if (actor_id := self._an_actor()) is not None:
            yield from self._client.kill_actor(actor_id, restart=self._rng.random() < 0.6)

    def _group(self):
        client, rng = self._client, self._rng
        if self._task_id is not None or not self._load.spend("groups"):
            return
        strategy = rng.choice(["PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"])
        count, amounts = rng.randint(1, 2), {SLOT: 16}
        if "STRICT" not in strategy and self._load.spend(CPU, count):
            amounts[CPU] = 1
        bundles = [Demand(to_amounts(amounts))] * count
        detached = self._has("detached", 0.3)
        spec = GroupSpec(client.owner.new_id(), client.job.id, bundles, strategy, detached=detached)
        self._oracle.groups[spec.id] = spec
        answers = []
        client.owner.groups.create(spec, answers.append)
        self._groups.append(spec)
        if detached:
            yield answers.__len__

    def _remove_group(self):
        if self._groups:
            spec = self._groups.pop(0)
            self._oracle.on_group_removed(spec.id)
            self._client.owner.groups.remove(spec.id)
        yield from ()

    def _key_value(self):
        if self._task_id is None:
            key = self._rng.randbytes(8)
            yield from self._client.ask(KvPut("", key, key), bool)
            yield from self.pause()
            found = yield from self._client.ask(KvGet("", key), bytes | None)
            self._oracle.require(found == key, "a key that the head acknowledged is gone")
