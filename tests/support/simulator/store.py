"""A store with `StoreService`'s and `StoreClient`'s interfaces, and no arena or disk."""

from functools import partial

from shoal.model.ids import owner_of_key
from shoal.model.values import Stored
from shoal.store.outcomes import Failure, Miss
from shoal.wire.messages import store as wire

_RETRY_S = 0.5


class Pull:
    waiting_for_room = False

    def __init__(self, store, values, done, adopt):
        self.keys = [value.key for value in values]
        self._store = store
        self._done = done
        self._adopt = adopt
        self._failures = {}
        self._unanswered = len(values)
        store.pulls[self] = None
        for value in values:
            store.want(value, self, partial(self._on_result, value.key))

    def _on_result(self, key, result):
        if isinstance(result, Failure):
            self._failures[key] = result
        elif self._adopt:
            self._store.promote(key)
        self._unanswered -= 1
        if not self._unanswered:
            self._store.host.call_soon(self._report)

    def _report(self):
        if self in self._store.pulls:
            self._done(self._failures)

    def release(self):
        self._store.pulls.pop(self, None)
        self._store.cancel(self)


class _Load:
    def __init__(self, key):
        self.key = key
        self.sources = []
        self.requests = []  # who asks, and what to call
        self.awaits_seal = False


class _Creation:
    def __init__(self, key, size_bytes):
        self.key = key
        self.size_bytes = size_bytes
        self.data = b""
        self.freed = False


class Store:
    def __init__(self, host, events):
        self.host = host
        self.objects = {}
        self.primary = {}  # their sizes
        self.creations = {}  # by link and request
        self.loads = {}
        self.pulls = {}
        self.capacity_bytes = 2**30
        self._sizes = {}
        self._events = events
        self._world = host.world

    def on_message(self, link, message):
        name, kind = (link, message.request), type(message)
        if kind is wire.CreateObject:
            self.creations[name] = _Creation(message.key, message.size_bytes)
            link.send(wire.ObjectCreated(message.request, 0, 0))
        elif kind is wire.SealObject:
            self._seal(self.creations.pop(name), link.peer)
        elif kind is wire.FetchObjects:
            for index, value in enumerate(message.values):
                self.want(value, name, partial(self._answer, link, message.request, index))
        elif name in self.creations:
            self._abandon(self.creations.pop(name))
        else:
            self.cancel(name)

    @staticmethod
    def _answer(link, request, index, result):
        if isinstance(result, Failure):
            link.send(wire.StoreRequestFailed(request, index, result.miss.value, result.detail))
        else:  # the bytes stand in for their place in the arena
            link.send(wire.ObjectsFetched(request, [(index, 0, result.hex())]))

    def _seal(self, creation, creator):
        if creation.freed:
            self._abandon(creation)
            return
        key = creation.key
        self.objects[key] = creation.data
        self.primary[key] = self._sizes[key] = creation.size_bytes
        self._finish(key, creation.data)
        self._events.added(key, True, creator)

    def _abandon(self, creation):
        if (load := self.loads.get(creation.key)) is not None and load.awaits_seal:
            self._attempt(load)

    def on_client_closed(self, link):
        for name in [name for name in self.creations if name[0] is link]:
            self._abandon(self.creations.pop(name))
        for load in self.loads.values():
            load.requests = [
                (who, callback)
                for who, callback in load.requests
                if isinstance(who, Pull) or who[0] is not link
            ]

    def free(self, keys):
        for key in keys:
            self.objects.pop(key, None)
            self.primary.pop(key, None)
            self._finish(key, Failure(Miss.LOST, "it was freed"))
            for creation in self.creations.values():
                creation.freed |= creation.key == key

    def free_owner(self, owner):
        known = [*self.objects, *self.loads, *(each.key for each in self.creations.values())]
        self.free([key for key in known if owner_of_key(key) == owner])

    def promote(self, key):
        if key in self.objects:
            self.primary[key] = self._sizes[key]
        return key in self.objects

    def pullers(self):
        """A transfer here takes no time, and pins nothing."""
        return set()

    def on_node_died(self, node_id):
        """Loads find out at their next attempt."""

    def pull(self, values, done, adopt=False):
        return Pull(self, values, done, adopt)

    def primaries(self):
        return [Stored(key, size, [self.host.id]) for key, size in self.primary.items()]

    def room_bytes(self):
        return self.capacity_bytes - sum(self.primary.values())

    def evictable(self):
        pinned = {key for pull in self.pulls for key in pull.keys}
        return [key for key in self.objects if key not in self.primary and key not in pinned]

    def drop(self, key):
        """As when a copy is evicted, or a spill file is damaged."""
        if self.objects.pop(key, None) is not None:
            self.primary.pop(key, None)
            self._events.dropped(key)

    # Loading

    def want(self, value, who, callback):
        if value.key in self.objects:
            callback(self.objects[value.key])
            return
        self._sizes[value.key] = value.size_bytes
        is_new = value.key not in self.loads
        load = self.loads.setdefault(value.key, _Load(value.key))
        load.requests.append((who, callback))
        load.sources += [each for each in value.nodes if each not in (self.host.id, *load.sources)]
        if is_new:
            self._attempt(load)

    def cancel(self, who):
        for load in self.loads.values():
            load.requests = [each for each in load.requests if each[0] != who]

    def is_unsealed(self, key):
        return any(creation.key == key for creation in self.creations.values())

    def _finish(self, key, result):
        if (load := self.loads.pop(key, None)) is not None:
            for _, callback in load.requests:
                callback(result)

    def _attempt(self, load):
        if self.loads.get(load.key) is not load:
            return
        load.awaits_seal = self.is_unsealed(load.key)
        if load.awaits_seal:
            return
        load.sources = [n for n in load.sources if self._events.transfer_port(n) is not None]
        if not load.sources or not load.requests:
            self._finish(load.key, Failure(Miss.LOST, "no node that should hold it does"))
        else:
            ask = partial(self._ask, load, self._world.nodes[load.sources[0]])
            self.host.call_later(self._world.network.delay_s(), ask)

    def _ask(self, load, source):
        data = source.agent.store.objects.get(load.key)
        reachable = self._world.can_talk(self.host, source.process)
        if not reachable or (data is None and source.agent.store.is_unsealed(load.key)):
            load.sources.append(load.sources.pop(0))
            pause_s = 0.001 if reachable else _RETRY_S
            self.host.call_later(pause_s, partial(self._attempt, load))
        elif data is None:
            load.sources.remove(source.id)
            self._attempt(load)
        else:
            self.host.call_later(self._world.network.delay_s(), partial(self._arrive, load, data))

    def _arrive(self, load, data):
        if self.loads.get(load.key) is load:
            self.objects[load.key] = data
            self._finish(load.key, data)
            self._events.added(load.key, load.key in self.primary, b"")


class _Fetch:
    def __init__(self, client, request, count, on_result):
        self.unanswered = count
        self.on_result = on_result
        self.cancel = partial(client.cancel_fetch, request)


class StoreClient:
    def __init__(self, link, store):
        self._link = link
        self._store = store
        self._requests = 0
        self._on_created = {}
        self._fetches = {}

    def write(self, key, data, size_bytes):
        """Create, fill and seal."""
        created = []
        request = self._create(key, size_bytes, created.append)
        try:
            yield created.__len__
        except BaseException:
            self._link.send(wire.CancelStoreRequest(request))
            raise
        self._seal(request, data)

    def write_later(self, key, data, done):
        self._create(key, len(data), lambda request: (self._seal(request, data), done(None)))

    def _create(self, key, size_bytes, on_created):
        request = self._requests = self._requests + 1
        self._on_created[request] = on_created
        self._link.send(wire.CreateObject(request, key, size_bytes))
        return request

    def _seal(self, request, data):
        if (creation := self._store.creations.get((self._link.other, request))) is not None:
            creation.data = data
        self._link.send(wire.SealObject(request))

    def read(self, value):
        """Its index never has the object, as may be so for any."""

    def fetch(self, values, on_result):
        request = self._requests = self._requests + 1
        fetch = self._fetches[request] = _Fetch(self, request, len(values), on_result)
        self._link.send(wire.FetchObjects(request, values, True))
        return fetch

    def prefetch(self, values, on_result):
        return self.fetch(
            values, lambda i, got: on_result(i, got if type(got) is Failure else None)
        )

    def cancel_fetch(self, request):
        if self._fetches.pop(request, None) is not None:
            self._link.send(wire.CancelStoreRequest(request))

    def on_message(self, _link, message):
        if type(message) is wire.ObjectCreated:
            self._on_created.pop(message.request)(message.request)
        elif (fetch := self._fetches.get(message.request)) is not None:
            fetch.unanswered -= 1
            if not fetch.unanswered:
                del self._fetches[message.request]
            if type(message) is wire.ObjectsFetched:
                ((index, _, place),) = message.found
                fetch.on_result(index, memoryview(bytes.fromhex(place)))
            else:
                fetch.on_result(message.index, Failure(Miss(message.miss), message.detail))
