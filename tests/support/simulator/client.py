"""What user code calls, round a real `Owner`: the part of `Core`, `Objects` and `Calls`.

A value is a `Content`: a number that says whether it is the right one, and references.
"""

import pickle
from functools import partial

from msgspec import Struct, msgpack

from shoal.model import ids
from shoal.model.settings import MIB
from shoal.model.specs import ALL_ARGUMENTS
from shoal.model.values import Failed, Inline, Stored
from shoal.store.client import AGENT_MESSAGES
from shoal.wire.head_session import read_answer
from shoal.wire.messages.head import ALIVE, DEAD, ActorRow, ActorUpdate, KillActor
from shoal.wire.messages.leases import Cause
from shoal.wire.messages.processes import Notice
from shoal.worker.ownership.owner import Owner
from shoal.worker.ownership.records import BORROWED, Callee
from shoal.worker.retrieval import Prefetcher, Retrieval
from shoal.worker.serialization import CARRIED_BYTES
from simulator.store import StoreClient

# Sizes of values: a reference carries it, it travels in messages, it is stored, it needs admission.
TINY, SMALL, LARGE, HUGE = 0, CARRIED_BYTES, MIB // 2, 20 * MIB
_LOSSES = ("death", "lost node", "damage", "reset", "free")


class Exported(Struct, array_like=True):
    id: bytes
    hint: bytes | Stored | None
    risky: bool


class Content(Struct, array_like=True):
    digest: int
    refs: list[Exported] = []
    padding: bytes = b""


class Ref:
    """An ObjectRef, or an actor's handle. A task that waits for a `risky` one could deadlock."""

    def __init__(self, entry, risky=False):
        self.entry = entry
        self.id = entry.id
        self.risky = risky


class Client:
    is_worker = False
    actor = None  # its spec
    running = None  # the invocation of a task

    def __init__(self, process, node, agent_link, job):
        self.process = process
        self.node = node
        self.job = job
        self.oracle = process.world.oracle
        self.agent = agent_link
        self.store = StoreClient(agent_link, node.agent.store)
        report = partial(self.oracle.on_unread, self)
        self.owner = owner = Owner(
            process.id, process, node.membership, job, report, self._write_copy
        )
        self.references = owner.references
        self.pinned = {}  # references that user code has pickled for itself
        self.captures = {}  # the references inside each function that has any
        self._prefetcher = Prefetcher(owner, self.store)
        self._callees = {}
        self._codes = {}
        self._dropped = []
        process.receiver = agent_link.receiver = owner
        owner.peers.outgoing[node.id] = agent_link
        owner.routes.update(dict.fromkeys(AGENT_MESSAGES, self.store.on_message))
        owner.routes[Notice] = lambda _link, _notice: None
        owner.on_link_closed.append(self._on_link_closed)
        process.world.clients[process.id] = self
        process.on_exit.append(partial(self.oracle.on_process_ended, self))

    def owners(self):
        return [self.owner]

    def _write_copy(self, key, data, done):
        (owner,) = [each for each in self.owners() if each.id == ids.owner_of_key(key)]
        entries = owner.references.entries
        copy = entries[ids.object_of_key(key)]
        (original,) = [each for each in entries.values() if each.stored_copy is copy]
        self.oracle.on_copied(copy.id, original.id)
        self.store.write_later(key, data, done)

    def _on_link_closed(self, link, reason):
        if link is self.agent:
            self.process.exit_soon("lost its agent")
        else:
            self.note_reset(link, reason)

    def note_reset(self, link, reason):
        """A caller whose link to an agent was reset gives up its links to the workers too."""
        clients = self.process.world.clients
        if "reset" in reason and link.established and link.peer in clients:
            self.oracle.on_reset([self.process, clients[link.peer].process])

    def block(self, ready, timeout_s=None):
        """For other tasks. A worker lends its CPU meanwhile."""
        return (yield from self.process.wait(ready, timeout_s))

    # References

    def pin(self, ref):
        self.pinned[ref.id] = self.copy(ref)

    def copy(self, ref):
        ref.entry.count += 1
        return Ref(ref.entry, ref.risky)

    def drop(self, refs):
        if refs and not self._dropped:
            self.process.call_later(self.process.world.rng.random() * 0.005, self.sweep)
        self._dropped += [ref.entry for ref in refs]

    def sweep(self):
        dropped, self._dropped = self._dropped, []
        self.references.release(dropped)
        self.process.flush() if dropped else None

    def import_ref(self, object_id, hint=None, risky=False):
        references = self.references
        if object_id not in references.entries and _is_carried(hint):
            return Ref(references.carry(object_id, hint), risky)
        (entry,) = references.acquire([object_id])
        if hint is not None and entry.value is None and entry.kind == BORROWED:
            references.resolve(entry, hint)
        return Ref(entry, risky)

    # Values

    def serialize(self, digest, refs, size):
        """Returns the bytes, and those of the references that are counted."""
        hints = [
            ref.entry.value if type(ref.entry.value) in (bytes, Stored) else None for ref in refs
        ]
        exported = [
            Exported(ref.id, hint, ref.risky) for ref, hint in zip(refs, hints, strict=True)
        ]
        data = msgpack.encode(Content(digest, exported, bytes(size * (size == SMALL))))
        return data, [ref for ref, hint in zip(refs, hints, strict=True) if not _is_carried(hint)]

    def to_value(self, key, data, counted, size):
        inner = [ref.id for ref in counted]
        if size <= SMALL:
            return Inline(data, inner) if inner else data
        self.sweep()
        yield from self.store.write(key, data, size)
        return Stored(key, size, [self.node.id], inner)

    def load(self, value, view=None, risky=False):
        """Returns the digest, and references that the caller must drop."""
        is_plain = type(value) is bytes
        held = [] if is_plain else self.references.acquire(value.refs)
        data = value if is_plain else view if type(value) is Stored else value.data
        content = msgpack.decode(data, type=Content)
        refs = [self.import_ref(each.id, each.hint, each.risky or risky) for each in content.refs]
        self.drop([Ref(entry) for entry in held])
        return content.digest, refs

    def put(self, digest, refs, size):
        return (yield from self._put(digest, *self.serialize(digest, refs, size), size))

    def _put(self, digest, data, counted, size):
        object_id = self.owner.new_id()
        self.oracle.on_put(object_id, digest, [ref.id for ref in counted])
        value = yield from self.to_value(ids.store_key(object_id, 0), data, counted, size)
        return Ref(self.owner.put(object_id, value))

    def put_for(self, actor_id, digest, refs, size, timeout_s=None):
        """Returns None if the actor is not there to take it."""
        channel = self.owner.actors.channel(actor_id, self.oracle.actors[actor_id].in_order)
        yield from self.block(lambda: channel.latest.state in (ALIVE, DEAD), timeout_s)
        if channel.latest.state != ALIVE or channel.latest.worker_id == self.process.id:
            return None
        return (yield from self._put_for(channel.latest.worker_id, digest, refs, size))

    def _put_for(self, adopter, digest, refs, size):
        data, counted = self.serialize(digest, refs, size)
        inner, answers, held = [ref.id for ref in counted], [], []
        keep = held.extend

        def done(answer):
            keep([] if type(answer) is str else [Ref(answer)])
            answers.append(answer)

        size = max(size, LARGE)
        try:
            self.owner.adoption.ask(adopter, size, inner, done)
            yield answers.__len__
            if not held:
                return None
            self.oracle.seen["adopted"] += 1
            self.oracle.on_put(held[0].id, digest, inner)
            yield from self.to_value(ids.store_key(held[0].id, 0), data, counted, size)
            return held.pop()
        finally:  # after an interruption, as the garbage collector would
            self.drop(held)
            keep = self.drop

    def put_to_keep(self, digest, refs, size, detached=False):
        """Returns None if the driver is not there to take it."""
        if detached or not self.is_worker:
            return (yield from self.put(digest, refs, size))
        return (yield from self._put_for(self.job.id, digest, refs, size))

    def keep_copies(self, ref, copies):
        """Returns on how many nodes it is kept."""
        if type(value := ref.entry.value) is not Stored:
            return 0
        counts = []
        self.owner.redundancy.keep(ref.id, copies, counts.append)
        yield counts.__len__
        self.oracle.seen["kept twice"] += counts[0] > 1
        if self.is_undisturbed():
            found = len(holders(self.process.world, value.key))
            self.oracle.require(found >= counts[0], f"{counts[0]} copies are only {found}")
        return counts[0]

    def is_undisturbed(self):
        """Nothing has happened that takes a copy away."""
        return not any(self.oracle.happened[each] for each in _LOSSES) and not (
            self.process.world.draining
        )

    def get(self, ref, timeout_s=None):
        """Returns what `load` does, the `Failed`, or None if it is late. The oracle sees it all."""
        self.sweep()
        retrieval = Retrieval(self.owner, self.store, [ref.entry])
        try:
            if not retrieval.is_done() and not (
                yield from self.block(retrieval.is_done, timeout_s)
            ):
                return None
        finally:
            retrieval.close()
        return self.read(ref.id, *retrieval.results[0], risky=ref.risky)

    def read(self, object_id, value, view, risky=False):
        if type(value) is Failed:
            self.oracle.on_error(self, object_id, value)
            if value.from_task:
                self.drop(self.load(Inline(pickle.loads(value.data)[2], value.refs))[1])
            return value
        digest, refs = self.load(value, view, risky)
        self.oracle.on_value(self, object_id, digest)
        return digest, refs

    def wait_until_local(self, ref, timeout_s):
        self.references.want(ref.entry)
        yield from self.block(partial(self._prefetcher.is_local, ref.entry), timeout_s)

    # Calls

    def define(self, refs):
        """Returns the id of a function, which takes over the references that it captures."""
        code_id = b"captor%s" % self.owner.new_id()
        self.captures[code_id] = refs
        self._codes[code_id] = Inline(self.serialize(0, refs, TINY)[0], [ref.id for ref in refs])
        self.oracle.seen["captured reference"] += 1
        return code_id

    def undefine(self, code_id):
        """It is collected once no task has it, as `Captured` is."""
        if code_id not in self.captures:
            return
        tasks = [*self.owner.tasks.pending.values(), *self.owner.lineage.tasks.values()]
        if any(task.callee.spec.code_id == code_id for task in tasks):
            self.process.call_later(0.3, partial(self.undefine, code_id))
        else:
            self.owner.leasing.forget_code(code_id)
            self.drop(self.captures.pop(code_id))

    def _pack(self, salt, top, nested, size):
        """Returns the arguments, the dependencies, and the entries that are now held for them."""
        data, counted = self.serialize(salt, nested, size)
        dependencies, stored = [(place, ref.entry) for place, ref in enumerate(top)], []
        if size <= SMALL:
            args = yield from self.to_value(b"", data, counted, size)
        else:
            stored = counted = [(yield from self._put(salt, data, counted, size))]
            args, dependencies = b"", [(ALL_ARGUMENTS, stored[0].entry), *dependencies]
        holds = [self.copy(ref).entry for ref in (*top, *counted)]
        self.drop(stored)
        return args, dependencies, holds

    def submit(self, spec, salt, top=(), nested=(), size=TINY, actor_id=None, parent=None):
        """Returns the results' references, and the stream if it is a generator."""
        owner = self.owner
        args, dependencies, holds = yield from self._pack(salt, top, nested, size)
        if actor_id is None:
            route = owner.leasing.queue_for(spec)
        else:
            route = owner.actors.channel(actor_id, self.oracle.actors[actor_id].in_order)
        code = self._codes.get(spec.code_id, b"code" if spec.code_id else None)
        callee = self._callees.setdefault(spec, Callee(spec, code))
        if spec.num_returns == 1 and not holds:
            entry, _ = owner.bind_plain(callee, route)(args, parent)
            task_id, entries, stream = entry.id, [entry], None
        else:
            task, entries, _ = owner.submit(callee, route, args, parent, dependencies, holds)
            task_id, stream = task.id, task.stream
        top_ids = [ref.id for ref in top]
        has_refs = bool(holds) or type(code) is Inline
        self.oracle.on_submit(task_id, spec, parent, salt, top_ids, actor_id, has_refs)
        risky = bool(actor_id or spec.demand.group_id) or any(ref.risky for ref in top)
        return [Ref(entry, risky) for entry in entries], stream

    def ask(self, request, kind=None):
        answers = []
        self.owner.head.request(request, answers.append)
        yield answers.__len__
        return read_answer(answers[0], kind)

    def create_actor(self, spec, salt, top=(), nested=(), size=TINY):
        """Returns its handle, or None if it is detached or its name is taken."""
        args, dependencies, holds = yield from self._pack(salt, top, nested, size)
        record, answers = self.oracle.on_actor_created(spec, [each.id for each in holds]), []
        handle = Ref(self.owner.creation.register(spec, b"class", answers.append))
        handle.entry.freed = spec.detached
        self.owner.creation.launch(spec, record.in_order, args, dependencies, holds)
        if spec.name or spec.detached:
            yield answers.__len__
            record.acknowledged = read_answer(answers[0], ActorRow | None) is None
            if spec.detached or not record.acknowledged:
                self.drop([handle])
                return None
        return handle

    def kill_actor(self, actor_id, restart):
        self.oracle.on_actor_killed(actor_id, restart)
        if not restart:
            update = ActorUpdate(actor_id, DEAD, 0, None, Cause.KILLED, "it was killed.")
            self.owner.actors.on_update(None, update)
        if (handle := self.references.entries.get(actor_id)) is not None:
            self.references.want(handle)
            yield lambda: handle.value is not None or not handle.count
        token = self.process.world.rng.randbytes(8)
        yield from self.ask(KillActor(actor_id, Cause.KILLED, "it was killed.", restart, token))


def holders(world, key):
    """The nodes that keep it as a primary, in truth."""
    return [node for node in world.live_nodes() if key in node.agent.store.primary]


def _is_carried(hint):
    return type(hint) is bytes and len(hint) <= CARRIED_BYTES
