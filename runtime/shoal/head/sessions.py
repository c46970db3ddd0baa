"""Clients' sessions: starting them on nodes, and knowing where each is.

The journal has their places, so a new head's gateway reaches one before its node has rejoined.
A session is a driver, and has ended when its job has.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from functools import partial
from random import Random

from msgspec.structs import replace

from shoal.head.absent_clients import AbsentClients
from shoal.head.answers import Refusal, answers, reply
from shoal.head.heirs import Heirs
from shoal.head.jobs import Jobs
from shoal.head.journal import Journal
from shoal.head.nodes import Nodes
from shoal.head.session_places import SessionPlaces
from shoal.model.ids import NodeId, ProcessId, job_name
from shoal.wire.host import Host, Link
from shoal.wire.messages import sessions as wire
from shoal.wire.messages.sessions import SessionRow
from shoal.wire.routing import handles

_REMEMBERED_ENDED = 200
_START_PATIENCE_S = 2.0  # then another node is asked too: this one may be frozen


@dataclass(eq=False)
class _Opening:
    link: Link
    request: wire.OpenSession
    asked: dict[bytes, NodeId] = field(default_factory=dict)  # by the id that it has there
    failures: int = 0


class Sessions:
    def __init__(
        self, host: Host, journal: Journal, nodes: Nodes, jobs: Jobs, heirs: Heirs, rng: Random
    ) -> None:
        self.rows: dict[bytes, SessionRow] = journal.load("session", SessionRow)
        self.by_job: dict[ProcessId, SessionRow] = {}  # those that run
        self.absent = AbsentClients(host, nodes)
        self.places = SessionPlaces(host, nodes, self.by_job.values(), self._starting)
        self._host = host
        self._heirs = heirs
        self._journal = journal
        self._nodes = nodes
        self._jobs = jobs
        self._rng = rng
        self._openings: dict[_Opening, None] = {}
        self._ended = deque(row.id for row in self.rows.values() if row.ended)
        for row in self.rows.values():
            row.connected = False
            if not row.ended:
                self.by_job[row.job_id] = row

    # Starting

    @handles(wire.OpenSession)
    def on_open(self, link: Link, request: wire.OpenSession) -> None:
        self._openings[opening := _Opening(link, request)] = None
        self._ask_a_node(opening)

    def on_node_registered(self, node_id: NodeId) -> None:
        self.places.on_node_registered(node_id)
        for opening in [each for each in self._openings if not each.asked]:
            self._ask_a_node(opening)

    def _ask_a_node(self, opening: _Opening) -> None:
        if opening.link.closed:
            self._openings.pop(opening, None)
        if opening not in self._openings:
            return
        if (node_id := self.places.choose(opening.asked.values(), must=True)) is not None:
            session_id = self._rng.randbytes(wire.SESSION_ID_BYTES)
            opening.asked[session_id] = node_id
            self._nodes.send(node_id, wire.StartSession(session_id, opening.request.terms))
        self._host.call_later(_START_PATIENCE_S, partial(self._ask_a_node, opening))

    def _starting(self) -> list[NodeId]:
        return [node_id for each in self._openings for node_id in each.asked.values()]

    @handles(wire.SessionFailed)
    def on_failed(self, link: Link, message: wire.SessionFailed) -> None:
        if (opening := self._opening_of(message.id)) is None:
            return
        opening.failures += 1
        if self.places.choose(opening.asked.values(), must=True) is not None:
            self._ask_a_node(opening)
        elif opening.failures == len(opening.asked):
            del self._openings[opening]
            text = f"its session could not be started on node {link.peer.hex()}: {message.reason}"
            reply(opening.link, opening.request, Refusal(text))

    def _opening_of(self, session_id: bytes) -> _Opening | None:
        return next((each for each in self._openings if session_id in each.asked), None)

    @handles(wire.SessionStatus)
    def on_status(self, _link: Link, status: wire.SessionStatus) -> None:
        row = status.row
        if not self._jobs.is_running(row.job_id):  # as when its first successor was lost
            self._nodes.send(row.node_id, wire.CloseSession(row.id, "its job has ended"))
            return
        if self._heirs.process_of(row.job_id) != row.process_id:
            return
        known = self.rows.get(row.id)
        self.rows[row.id] = self.by_job[row.job_id] = row
        is_new_here = known is None or known.process_id != row.process_id
        if is_new_here:
            self._journal.put("session", row.id, row)
            if row.process_id != row.job_id:
                self._jobs.note_move(row.job_id, row.node_id, row.pid)
            self.places.review()
        self.absent.on_status(row, could_not_connect=is_new_here or status.again)
        if (opening := self._opening_of(row.id)) is not None:
            del self._openings[opening]
            reply(opening.link, opening.request, row)
            self._replace_namesakes(row)
            for other in opening.asked.keys() - {row.id}:
                surplus = wire.CloseSession(other, "another node was quicker to start one")
                self._nodes.send(opening.asked[other], surplus)

    # Finding

    @answers(wire.ListSessions)
    def on_list(self, _link: Link, request: wire.ListSessions) -> list[SessionRow]:
        rows = self.by_job.values() if request.ids is None else map(self.rows.get, request.ids)
        return [replace(row, away_s=self.absent.away_s(row)) for row in rows if row is not None]

    # Ending

    def _replace_namesakes(self, new: SessionRow) -> None:
        for row in self.by_job.values():
            if new.name and row.name == new.name and row is not new:
                self.absent.replace(row, "another client has taken its name")

    @answers(wire.EndSession)
    def on_end(self, _link: Link, request: wire.EndSession) -> None:
        if (row := self.by_job.get(request.job_id)) is None:
            return
        name = f"Session {job_name(row.job_id)}"
        if request.when == "once_away":
            self.absent.replace(row, request.reason)
        elif row.node_id not in self._nodes.view.nodes:
            raise Refusal(f"{name} is on a node that the head has lost touch with. Try again.")
        elif request.when == "if_away" and row.connected:
            raise Refusal(f"{name} has a client that is connected.")
        else:
            only_after = None if request.when == "now" else row.connections
            self._nodes.send(row.node_id, wire.CloseSession(row.id, request.reason, only_after))

    def on_job_ended(self, job_id: ProcessId, failure: str) -> None:
        if (row := self.by_job.pop(job_id, None)) is None:
            return
        row.ended, row.connected = failure or "Its client has closed it.", False
        self.absent.forget(row)
        self._journal.put("session", row.id, row)
        self._ended.append(row.id)
        if len(self._ended) > _REMEMBERED_ENDED:
            del self.rows[oldest := self._ended.popleft()]
            self._journal.put("session", oldest, None)
