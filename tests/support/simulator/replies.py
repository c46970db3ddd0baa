"""Running a call and answering it, as `Invoker` and `Replies` in worker/execution do."""

import pickle
from functools import partial

from msgspec import msgpack

from shoal.model import ids
from shoal.model.errors import TaskCancelledError, as_value
from shoal.model.specs import ALL_ARGUMENTS, DYNAMIC
from shoal.model.values import Failed, Inline, Stored
from shoal.store.outcomes import Failure
from shoal.wire.messages.calls import ArgsDone, Outcome, Reply, ResultsDone, Yielded
from shoal.wire.routing import handles
from shoal.worker.execution.invoker import may_yield
from shoal.worker.ownership.tasks import NONE
from simulator.client import TINY, Content, Exported
from simulator.oracle import item_count, mix


class Raised(Exception):
    """By user code, with the references that the exception holds."""

    def __init__(self, refs=()):
        self.refs = refs


class Interrupted(Exception):
    pass


class ArgumentLost(Exception):
    pass


def load_arguments(client, args, dependencies, held, wait=True):
    """Returns the salt and the digest of all the arguments. Adds their references to `held`."""
    dependencies = dependencies or []
    stored = [value for _, _, value in dependencies if type(value) is Stored]
    views = {}
    if stored:
        client.sweep()
        fetch = client.store.fetch(stored, views.__setitem__)
        try:
            yield lambda: len(views) == len(stored)
        finally:
            fetch.cancel()
    digests, in_order = [], map(views.pop, range(len(stored)))
    for _, object_id, value in dependencies:
        view = next(in_order) if type(value) is Stored else None
        if isinstance(view, Failure):
            if not wait:
                raise ArgumentLost(object_id)
            ref = client.import_ref(object_id)
            try:
                result = yield from client.get(ref)
            finally:
                client.drop([ref])
        else:
            result = client.read(object_id, value, view)
        if type(result) is Failed:
            raise Raised
        digests.append(result[0])
        held += result[1]
    if not dependencies or dependencies[0][0] != ALL_ARGUMENTS:
        salt, refs = client.load(args)
        digests.insert(0, salt)
        held += refs
    return digests[0], mix(*digests)


class Replies:
    def __init__(self, client, inbox):
        self.held = {}  # references inside results, until their caller has borrowed them
        self.interruptible = None
        self._client = client
        self._active = inbox.active
        self._borrows = client.references.unanswered_borrows
        self._now = client.process.wall_time

    def run(self, invocation, script):
        client, call, spec = self._client, invocation.call, invocation.target.spec
        invocation.started_at = self._now()
        run = client.oracle.on_start(client, invocation)
        try:
            try:
                self.interruptible = invocation
                if invocation.cancelled:
                    raise Interrupted
                salt, digest = yield from load_arguments(
                    client, call.args, call.dependencies, script.held, client.actor is None
                )
                yield from script.run_call(salt, invocation)
                if spec.num_returns < 0:
                    yield from self._stream(invocation, script, salt, digest)
            finally:
                self.interruptible = None
            if invocation.cancelled:
                raise Interrupted
            yield from self._succeed(invocation, script, digest)
            run.answered = True
        except ArgumentLost:
            client.oracle.on_set_aside(invocation, run)
            raise
        except (Raised, Interrupted) as error:
            run.answered = run.raised = True
            self.cancelled(invocation) if invocation.cancelled else self._fail(invocation, error)
        finally:
            client.oracle.on_stop(run)
            script.close()

    def _stream(self, invocation, script, salt, digest):
        task_id, ready = invocation.call.task_id, partial(may_yield, invocation)
        for index in range(1, item_count(salt) + 1):
            yield from script.pause()
            value = yield from self._to_value(invocation, script, digest, index)
            invocation.yielded = index
            invocation.link.send(Yielded(task_id, index, value))
            if not ready():
                yield from self._client.block(ready, None)
            if invocation.cancelled or invocation.link.closed:
                return

    def _to_value(self, invocation, script, digest, index):
        client, call = self._client, invocation.call
        object_id, (refs, size) = ids.result_id(call.task_id, index), script.result()
        data, counted = client.serialize(mix(digest, index), refs, size)
        key = ids.store_key(object_id, call.attempt)
        value = yield from client.to_value(key, data, counted, size)
        self._hold(invocation.link, object_id, counted)
        return value

    def _hold(self, link, object_id, refs):
        self._client.oracle.on_contains(object_id, [ref.id for ref in refs])
        if refs and not link.closed:
            copies = [self._client.copy(ref) for ref in refs]
            self.held.setdefault(link, {}).setdefault(object_id, []).append(copies)

    def _succeed(self, invocation, script, digest):
        count, task_id = invocation.target.spec.num_returns, invocation.call.task_id
        values = []
        if count == DYNAMIC:
            items = [ids.result_id(task_id, index + 1) for index in range(invocation.yielded)]
            content = Content(mix(digest, 0), [Exported(each, None, True) for each in items])
            self._client.oracle.on_contains(task_id, items)
            values = [Inline(msgpack.encode(content), items)]
        elif count < 0:
            values = [NONE]
        for index in range(count):
            values.append((yield from self._to_value(invocation, script, digest, index)))
        if count == 1 and type(values[0]) is bytes and not self._borrows:
            self._active.pop(task_id, None)
            invocation.link.send(Reply(task_id, values[0], invocation.started_at, self._now()))
        else:
            self._send(invocation, Outcome(task_id, values, invocation.started_at, self._now()))

    def _fail(self, invocation, error):
        task_id = invocation.call.task_id
        data, counted = self._client.serialize(mix(task_id), error.refs, TINY)
        self._hold(invocation.link, task_id, counted)
        data = pickle.dumps((str(mix(task_id)), "it raised", data))
        values = [Failed(data, [ref.id for ref in counted], from_task=True)]
        retry = bool(invocation.target.spec.retry_exceptions)
        outcome = Outcome(task_id, values, invocation.started_at, self._now(), "raised", retry)
        self._send(invocation, outcome)

    def cancelled(self, invocation):
        task_id, now = invocation.call.task_id, self._now()
        values = [as_value(TaskCancelledError(f"Task ({task_id.hex()}) was cancelled."))]
        self._send(invocation, Outcome(task_id, values, invocation.started_at or now, now, "stop"))

    def _send(self, invocation, outcome):
        call, link = invocation.call, invocation.link
        outcome.yielded = invocation.yielded
        if self._borrows and (type(call.args) is not bytes or call.dependencies):
            outcome.keep_args = True
            self._client.references.after_borrows(partial(link.send, ArgsDone(call.task_id)))
        link.send(outcome)
        self._active.pop(call.task_id, None)

    @handles(ResultsDone)
    def on_results_done(self, link, message):
        held = self.held.get(link, {})
        if attempts := held.get(message.object_id):
            self._client.drop(attempts.pop(0))
            if not attempts:
                del held[message.object_id]

    def on_closed(self, link, _reason):
        for attempts in self.held.pop(link, {}).values():
            self._client.drop([ref for refs in attempts for ref in refs])
