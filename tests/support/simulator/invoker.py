"""Running a script as a call: its arguments and results are digests. `Answers` sends them."""

import pickle
from functools import partial

from msgspec import msgpack

from shoal.model import ids
from shoal.model.specs import ALL_ARGUMENTS, DYNAMIC
from shoal.model.values import Failed, Inline, Stored
from shoal.store.outcomes import Failure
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


class Invoker:
    def __init__(self, client, answers):
        self.interruptible = None
        self._client = client
        self._answers = answers

    def run(self, invocation, script):
        client, call, spec = self._client, invocation.call, invocation.target.spec
        run = client.oracle.on_start(client, invocation)
        try:
            try:
                self.interruptible = invocation
                if invocation.cancelled:
                    raise Interrupted
                captured = client.load_function(invocation.target)
                try:
                    for ref in captured:
                        yield from client.get(ref)
                finally:
                    client.drop(captured)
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
            if invocation.cancelled:
                self._answers.send_cancelled(invocation)
            else:
                self._fail(invocation, error)
        finally:
            client.oracle.on_stop(run)
            script.close()

    def _stream(self, invocation, script, salt, digest):
        ready = partial(may_yield, invocation)
        for index in range(1, item_count(salt) + 1):
            yield from script.pause()
            value = yield from self._to_value(invocation, script, digest, index)
            self._answers.send_item(invocation, value)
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
        self._answers.hold(invocation.link, object_id, self._inside(object_id, counted))
        return value

    def _inside(self, object_id, refs):
        self._client.oracle.on_contains(object_id, [ref.id for ref in refs])
        return [ref.entry for ref in refs]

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
        if count == 1:
            self._answers.send_result(invocation, values[0])
        else:
            self._answers.send_outcome(invocation, values)

    def _fail(self, invocation, error):
        task_id = invocation.call.task_id
        data, counted = self._client.serialize(mix(task_id), error.refs, TINY)
        data = pickle.dumps((str(mix(task_id)), "it raised", data))
        failed = Failed(data, [ref.id for ref in counted], from_task=True)
        retry = bool(invocation.target.spec.retry_exceptions)
        inside = self._inside(task_id, counted)
        self._answers.send_error(invocation, failed, inside, "raised", retry)
