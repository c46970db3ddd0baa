"""A client's placement groups, and its questions about the cluster."""

from __future__ import annotations

from functools import partial
from typing import Any

import msgspec

from shoal.client import messages as say
from shoal.gateway.session.calls import use_number
from shoal.gateway.session.objects import RelayedObjects
from shoal.gateway.session.replies import Replies
from shoal.model.version import VERSION
from shoal.wire.messages.head import Request
from shoal.wire.routing import handles
from shoal.worker.core import Core
from shoal.worker.serialization import deserialize


class _Opaque:
    """Unpickles as the value that `data` holds."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def __reduce__(self) -> tuple[Any, ...]:
        return deserialize, (self._data,)


class RelayedCluster:
    def __init__(self, core: Core, replies: Replies, objects: RelayedObjects) -> None:
        self._core = core
        self._groups = core.groups
        self._later = replies.later
        self._objects = objects

    @handles(say.CreateGroup)
    def on_create_group(self, message: say.CreateGroup) -> None:
        self._later(message.request, partial(self._groups.create, message.spec))

    @handles(say.RemoveGroup)
    def on_remove_group(self, message: say.RemoveGroup) -> None:
        self._groups.remove(message.id)

    @handles(say.WaitForGroup)
    def on_wait_for_group(self, message: say.WaitForGroup) -> None:
        self._later(message.request, partial(self._groups.wait, message.id, message.timeout_s))

    @handles(say.WaitUntilGroupKnown)
    def on_wait_until_known(self, message: say.WaitUntilGroupKnown) -> None:
        self._later(message.request, partial(self._groups.wait_until_known, message.id))

    @handles(say.GroupReady)
    def on_group_ready(self, message: say.GroupReady) -> None:
        with self._core.poller.lock:
            use_number(self._core, message.number)
            ref = self._groups.ready(message.id, _Opaque(message.data))
            self._objects.held[ref.binary()] = ref
            self._objects.announce(ref._entry)

    @handles(say.Ask)
    def on_ask(self, message: say.Ask) -> None:
        self._later(message.request, lambda: self._core.ask(read_request(message), msgspec.Raw))

    @handles(say.Explain)
    def on_explain(self, message: say.Explain) -> None:
        self._later(message.request, partial(self._core.explain_id, message.id))


def _kinds(parent: type[Request]) -> dict[str, type[Request]]:
    kinds = {parent.__name__: parent}
    for child in parent.__subclasses__():
        kinds.update(_kinds(child))
    return kinds


def read_request(ask: say.Ask) -> Request:
    too_old = f"The cluster runs Shoal {VERSION}, which is too old for this"
    if (kind := _kinds(Request).get(ask.kind)) in (None, Request):
        raise ValueError(f"{too_old}: it has no request {ask.kind}.")
    assert kind is not None
    types = {field.name: field.type for field in msgspec.structs.fields(kind)}
    if unknown := ask.fields.keys() - types.keys():
        raise ValueError(f"{too_old}: its {ask.kind} has no {', '.join(sorted(unknown))}.")
    decode = msgspec.msgpack.decode
    return kind(**{name: decode(data, type=types[name]) for name, data in ask.fields.items()})
