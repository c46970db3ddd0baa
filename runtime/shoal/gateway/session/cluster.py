"""A client's placement groups, and its questions about the cluster."""

from __future__ import annotations

from functools import partial
from threading import RLock

import msgspec

from shoal.client import messages as say
from shoal.client.spelling import read_request
from shoal.gateway.session.objects import RelayedObjects
from shoal.gateway.session.replies import Replies
from shoal.wire.routing import handles
from shoal.worker.explanation import Explanations
from shoal.worker.groups import Groups
from shoal.worker.head_requests import HeadRequests
from shoal.worker.reading import entry_of


class RelayedCluster:
    def __init__(
        self,
        lock: RLock,
        groups: Groups,
        head: HeadRequests,
        explanations: Explanations,
        replies: Replies,
        objects: RelayedObjects,
    ) -> None:
        self._lock = lock
        self._groups = groups
        self._head = head
        self._explanations = explanations
        self._later = replies.later
        self._whenever = replies.whenever
        self._objects = objects

    @handles(say.CreateGroup)
    def on_create_group(self, message: say.CreateGroup) -> None:
        self._later(message.request, partial(self._groups.create, message.spec))

    @handles(say.RemoveGroup)
    def on_remove_group(self, message: say.RemoveGroup) -> None:
        self._groups.remove(message.id)

    @handles(say.WaitForGroup)
    def on_wait_for_group(self, message: say.WaitForGroup) -> None:
        self._whenever(message, partial(self._groups.wait, message.id, message.timeout_s))

    @handles(say.WaitUntilGroupKnown)
    def on_wait_until_known(self, message: say.WaitUntilGroupKnown) -> None:
        self._whenever(message, partial(self._groups.wait_until_known, message.id))

    @handles(say.GroupReady)
    def on_group_ready(self, message: say.GroupReady) -> None:
        with self._lock:
            object_id = self._objects.chosen_id(message.number)
            ref = self._groups.resolve_when_placed(message.id, object_id, message.data)
            self._objects.held[object_id] = ref
            self._objects.announce(entry_of(ref))

    @handles(say.Ask)
    def on_ask(self, message: say.Ask) -> None:
        self._later(
            message.request,
            lambda: self._head.ask(read_request(message.kind, message.fields), msgspec.Raw),
        )

    @handles(say.Explain)
    def on_explain(self, message: say.Explain) -> None:
        self._whenever(message, partial(self._explanations.of, message.id))
