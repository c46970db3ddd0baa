"""A client's place in a cluster. This only wires the parts together."""

from __future__ import annotations

import math
import os
import sys
import threading
import weakref
from functools import partial
from time import monotonic
from typing import Any

import grpc
from msgspec import msgpack, structs

from shoal.client import messages as say
from shoal.client.calls import ClientCalls
from shoal.client.conversation import Conversation
from shoal.client.crowds import past_a_crowd
from shoal.client.endpoint import Endpoint
from shoal.client.groups import ClientGroups
from shoal.client.link import Link
from shoal.client.objects import ClientObjects
from shoal.client.predecessors import Trace
from shoal.client.reference_table import ReferenceTable
from shoal.client.spelling import spelt
from shoal.model.errors import FORKED, SHUT_DOWN, RaySystemError
from shoal.model.ids import ObjectId
from shoal.model.os_text import escape
from shoal.model.specs import JobSpec
from shoal.model.version import VERSION
from shoal.protocol.client_pb2 import OpenRequest
from shoal.protocol.client_pb2_grpc import ClientStub
from shoal.wire.frames import encode
from shoal.wire.messages.head import Request
from shoal.wire.messages.processes import Membership
from shoal.wire.messages.sessions import EndSession
from shoal.worker.execution.context import Execution
from shoal.worker.interrupts import guard_handlers, restore_handlers
from shoal.worker.job_outcome import outcome_so_far
from shoal.worker.object_ref import ObjectRef
from shoal.worker.printing import write_safely
from shoal.worker.session import session

GRACE_VARIABLES = ("SHOAL_CLIENT_RECONNECT_GRACE_PERIOD", "RAY_CLIENT_RECONNECT_GRACE_PERIOD")
NAME_VARIABLE = "SHOAL_CLIENT_NAME"
_GRACE_S = 60.0
_OPEN_TIMEOUT_S = 60.0
_FAREWELL_S = 30.0
_RECONNECT_S = 2.0
_LOOK_S = 0.1


class ClientBackend:
    def __init__(self, address: str, job: JobSpec, quiet: bool) -> None:
        endpoint, grace_s = Endpoint(address), _grace_s()
        request = OpenRequest(
            oldest_protocol=say.OLDEST_PROTOCOL,
            newest_protocol=say.NEWEST_PROTOCOL,
            shoal_version=VERSION,
            python=say.PYTHON,
            grace_seconds=grace_s,
            job=encode(job),
            quiet=quiet,
            name=escape(os.environ.get(NAME_VARIABLE, "")),
        )

        def open_session(channel: grpc.Channel) -> Any:
            return ClientStub(channel).Open(request, timeout=_OPEN_TIMEOUT_S)

        try:  # a session that no one takes up ends by itself
            opened = past_a_crowd(partial(endpoint.call, open_session), repeatable=True)
        except BaseException as error:
            endpoint.close()
            if isinstance(error, grpc.RpcError):
                raise endpoint.explain(error) from None
            raise
        self.process_id = opened.process_id
        self.job = structs.replace(job, id=opened.process_id)
        self.membership = msgpack.decode(opened.membership, type=Membership)
        self.execution = Execution()
        self.node_access = None
        wants_lanes = opened.protocol >= say.LANES_SINCE_PROTOCOL and not endpoint.is_proxied
        self._link = Link(endpoint, opened.session_id, grace_s, quiet, wants_lanes)
        self._link.outlives_head = opened.outlives_head
        self._conversation = conversation = Conversation(self._link, endpoint.target)
        self._references = references = ReferenceTable(conversation, opened.process_id)
        inline_bytes = self.membership.settings.max_direct_call_object_size
        self.objects = ClientObjects(conversation, references, inline_bytes, opened.protocol)
        self.calls = ClientCalls(conversation, references, self.objects, opened.protocol)
        self.groups = ClientGroups(conversation, references, self.objects)
        self._trace = Trace(self.membership.cluster_id, self.process_id)
        conversation.handlers[say.Placed] = self._on_placed
        guard_handlers(conversation.lock)
        self._link.start(conversation)
        self._end_predecessors()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=partial(_leave_in_child, weakref.ref(self)))

    def _on_placed(self, message: say.Placed) -> None:
        self.membership = msgpack.decode(message.membership, type=Membership)
        self._link.outlives_head = message.outlives_head

    def _end_predecessors(self) -> None:
        for job_id in self._trace.predecessors():
            request = EndSession(
                job_id, "its process had ended, as a later client found", "once_away"
            )
            # No one waits for the answer, which from an older cluster is a refusal.
            self._conversation.tell(say.Ask(self._conversation.new_request(), *spelt(request)))

    def leave_in_child(self) -> None:
        """The threads are gone, and one of them may have held the lock."""
        self._trace.release()
        self._link.leave_in_child()
        self._conversation.lock = threading.RLock()
        self._conversation.ended = RaySystemError, FORKED
        if session.backend is self:
            session.backend = session.scope = None

    def new_id(self, index: int = 0) -> ObjectId:
        return self._references.new_id(index)

    def put_for(self, value: object, actor_id: ObjectId, in_order: bool) -> ObjectRef[Any]:
        return self.objects.put_for(value, actor_id, in_order)

    def put_to_keep(self, value: object) -> ObjectRef[Any]:
        return self.objects.put_to_keep(value)

    def keep_copies(self, ref: ObjectRef[Any], copies: int) -> int:
        return self.objects.keep_copies(ref, copies)

    def ask(self, request: Request, kind: Any = Any) -> Any:
        question = spelt(request)
        self._references.sweep()
        return self._conversation.ask(say.Ask, *question, kind=kind)

    def explain(self, ref: ObjectRef[Any]) -> str:
        return str(self._conversation.ask(say.Explain, ref.binary()))

    def close(self) -> None:
        """Waits briefly for queued calls to arrive, and for what workers have printed."""
        conversation, link, farewells = self._conversation, self._link, list[say.Ended]()

        def on_ended(message: say.Ended) -> None:
            farewells.append(message)
            self._end()

        try:
            if conversation.ended is None:
                conversation.handlers[say.Ended] = on_ended
                outcome = outcome_so_far()
                link.send(say.Close(outcome.failure, outcome.exit_code))
                began = monotonic()
                while not conversation.wait(lambda: conversation.ended, _LOOK_S):
                    patience_s = _FAREWELL_S if link.broken_since is None else _RECONNECT_S
                    if monotonic() - began > patience_s:
                        break
        finally:
            self._end()
            link.close()
            restore_handlers()
            self._trace.release()
        if farewells:
            self._trace.erase()
        else:
            self._report_lost_calls()

    def _report_lost_calls(self) -> None:
        kinds = (say.Call, say.CreateActor, say.Kill)
        if count := sum(isinstance(each, kinds) for each in self._link.unconfirmed()):
            write_safely(
                sys.stderr,
                f"shoal: This client has lost touch with its cluster, and {count} of its calls may "
                "not have reached it. They will not be sent again. Wait for the results of calls "
                "that matter before a program ends.\n",
            )

    def _end(self) -> None:
        self._conversation.end(RaySystemError, SHUT_DOWN)


def _grace_s() -> float:
    name = next((name for name in GRACE_VARIABLES if name in os.environ), None)
    try:
        if 0 <= (grace_s := float(os.environ[name]) if name else _GRACE_S) < math.inf:
            return grace_s
    except ValueError:
        pass
    raise ValueError(f"{name} must be a number of seconds, not {os.environ[name or '']!r}.")


def _leave_in_child(reference: weakref.ref[ClientBackend]) -> None:
    if (backend := reference()) is not None:
        backend.leave_in_child()
