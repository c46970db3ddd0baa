"""The steps of a script that leave workers and actors owning what others hold."""

from msgspec.structs import replace

from shoal.model import ids
from shoal.model.resources import CPU, Demand, to_amounts
from simulator.client import LARGE, SMALL, TINY

_WARES = ["put", "put", "task", "slow_task", "hire_out", "call", "capture", "pickle", "stream"]


class EstateSteps:
    """A part of `Script`. A method whose name begins with `_as_` is the program of that target."""

    def _plain(self, target, is_task=False):
        demand = Demand(to_amounts({CPU: 1}), spread=True) if is_task else None
        return replace(self._spec(1, demand), target=target)

    def _order(self, spec, actor_id=None, top=(), nested=(), salt=None):
        """Returns the reference, unless the budget is spent."""
        salt, count = self._rng.getrandbits(30) if salt is None else salt, len(self.held)
        yield from self._submit(spec, (salt, list(top), list(nested), TINY), actor_id)
        return self._one(self.held[count:])

    def _handles(self):
        return [ref for ref in self.held if ids.is_actor_id(ref.id)]

    def _rest(self):
        if self._task_id is None:
            yield from self._client.process.sleep(self._rng.random())

    def _slow_task(self):
        return (yield from self._order(self._plain("linger", is_task=True)))

    def _as_linger(self, _salt):
        yield from self._client.process.sleep(self._rng.random() ** 2)

    # Work that is started by one process, and handed on unfinished

    def _commission(self):
        if self._scope.depth < 2:
            actor_id = self._an_actor() if self._rng.random() < 0.5 else None
            spec = self._plain("supply", is_task=actor_id is None)
            ref = yield from self._order(spec, actor_id, nested=self._some(self.held))
            if ref is not None and self._task_id is None:
                yield from self._get(ref)

    def _as_supply(self, _salt):
        for name in self._rng.choices([*_WARES, "commission"], k=self._rng.randint(1, 4)):
            yield from getattr(self, f"_{name}")() or ()
        self._result = list(self.held), self._rng.choice([TINY, LARGE])

    def _hire_out(self):
        """Others get the actor, or only what it makes."""
        count = len(self.held)
        yield from self._actor()
        for handle in self.held[count:]:
            yield from self._order(self._plain("supply"), handle.id)
            if self._rng.random() < 0.4:
                self.held.remove(handle)
                self._client.drop([handle])

    def _capture(self):
        """Tasks of a function that captures a reference."""
        inside = yield from self._client.put(self._rng.getrandbits(30), [], LARGE)
        code_id = self._client.define([inside])
        try:
            spec = replace(self._plain(self._rng.choice(["linger", "f"]), True), code_id=code_id)
            for _ in range(self._rng.randint(1, 2)):
                yield from self._order(replace(spec, demand=replace(spec.demand, spread=False)))
        finally:
            self._client.undefine(code_id)

    # References in pickles of the program's own

    def _pickle(self):
        client = self._client
        if client.is_worker and not self._scope.detached:
            ref = yield from client.put(self._rng.getrandbits(30), [], SMALL)
            client.pin(ref)
            client.drop([ref])
            self._pickles().append(ref.id)

    def _pickles(self):
        """An actor's are pinned only while it lives, so it keeps them to itself."""
        if self._client.actor is not None:
            return self._client.memory.pickles
        return self._load.pickles.setdefault(self._client.job.id, [])

    def _unpickle(self):
        if (object_id := self._one(self._pickles())) is not None and not self._scope.detached:
            ref = self._client.import_ref(object_id)
            try:
                yield from self._client.get(ref)
            finally:
                self._client.drop([ref])

    # Actors that call each other

    def _relay(self):
        if self._task_id is None:
            for _ in range(2 - len(self._handles())):
                yield from self._actor(movable=True, max_concurrency=1)
            if handles := self._handles():
                first, second = self._rng.choices(handles, k=2)
                for _ in range(self._rng.randint(2, 4)):
                    yield from self._order(self._plain("relay"), first.id, nested=[second])
                    yield from self._client.process.sleep(0.3 * self._rng.random())

    def _as_relay(self, _salt):
        """A call that waits for its argument would be passed by one of the next incarnation's."""
        (handle,) = self._handles()
        slow = (yield from self._slow_task()) if self._rng.random() < 0.5 else None
        yield from self._order(self._plain("quick"), handle.id, top=filter(None, [slow]))
        yield from self._unpickle()
        self._result = self._objects(), TINY

    # Calls that wait for later ones

    def _meet(self):
        """Two takes may wait at once, so one of the actor's three threads is always left."""
        count, rng = len(self.held), self._rng
        if self._task_id is not None or self._load.budget["tasks"] < 20:
            return
        yield from self._actor(movable=True, max_concurrency=3)
        for handle in self.held[count:]:
            names, waiting = rng.choice([("take", "give"), ("meet", "meet")]), []
            take, give = (replace(self._plain(name), name=name) for name in names)
            self.held.remove(handle)
            for token in range(rng.randint(2, 4)):
                waiting.append((yield from self._order_anyway(take, handle, 2 * token)))
                yield from self._client.process.sleep(0.3 * rng.random())
                yield from self._order_anyway(give, handle, 2 * token + 1)
                if len(waiting) > 1:
                    yield from self._get(waiting.pop(0))
            yield from self._get(waiting.pop())
            self._client.drop([handle])

    def _order_anyway(self, spec, handle, salt):
        self._load.budget["tasks"] = max(self._load.budget["tasks"], 1)
        return (yield from self._order(spec, handle.id, salt=salt))

    def _as_meet(self, salt):
        client, (token, gives) = self._client, divmod(salt, 2)
        self._result = [], TINY
        if gives:
            client.memory.tokens.append(token)
        while token not in client.memory.tokens and not self._oracle.may_lose_calls(client.actor):
            self._oracle.seen["waited through a drain"] += client.is_seeking_a_lull()
            yield from client.process.sleep(0.02)

    _as_take = _as_give = _as_meet
