"""The clients' sessions on this node. Each is forked by the template, and joins as a driver."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from shoal.model.ids import job_name
from shoal.model.settings import ACTOR_EXIT_GRACE_S
from shoal.node.cluster import Cluster
from shoal.node.driver_ends import DriverEnds
from shoal.node.templates import Template, setup_file
from shoal.wire.host import Host, Link
from shoal.wire.messages import sessions as wire
from shoal.wire.messages.hand_over import HeirFound
from shoal.wire.messages.processes import JobOutcome
from shoal.wire.routing import handles


class SessionProcess:
    def __init__(self, session_id: bytes, template: Template, giver: Link | None) -> None:
        self.session_id = session_id
        self.giver = giver  # of a successor, until that has been named to it
        self.pid = 0
        self.serial = 0
        self.link: Link | None = None
        self.row: wire.SessionRow | None = None
        self.early_close: wire.CloseSession | None = None
        self.on_end: Callable[[str], object] = str
        self._template = template

    @property
    def label(self) -> str:
        return f"client session {job_name(self.row.job_id)}" if self.row else "a client's session"

    def kill(self) -> None:
        self._template.kill(self.serial)

    def on_exit(self, how: str) -> None:
        self.on_end(how)


class HostedSessions:
    def __init__(
        self,
        host: Host,
        cluster: Cluster,
        ends: DriverEnds,
        template: Callable[[], Template],
        on_joined: Callable[[Link], object],
    ) -> None:
        self.processes: dict[int, SessionProcess] = {}  # by ticket
        self._host = host
        self._cluster = cluster
        self._head = cluster.head
        self._ends = ends
        self._template = template
        self._on_joined = on_joined
        self._last_ticket = 0
        cluster.head.on_connect.append(self._report_all)

    # Starting

    @handles(wire.StartSession)
    def on_start(self, _link: Link, order: wire.StartSession) -> None:
        self._fork(order, None)

    @handles(wire.WantSuccessor)
    def on_want_successor(self, link: Link, request: wire.WantSuccessor) -> None:
        if self._cluster.draining:
            link.send(HeirFound(None))
        else:
            self._fork(request.order, link)

    def _fork(self, order: wire.StartSession, giver: Link | None) -> None:
        ticket = self._last_ticket = self._last_ticket + 1
        try:
            template = self._template()
            setup = setup_file(wire.SessionSetup(self._cluster.node.id, ticket, order))
        except OSError as error:
            self._fail(order.id, giver, str(error))
            return
        process = self.processes[ticket] = SessionProcess(order.id, template, giver)
        process.on_end = partial(self._on_exit, ticket)
        process.serial = template.fork_session(process, setup)

    def _on_exit(self, ticket: int, how: str) -> None:
        if (process := self.processes.pop(ticket)).row is None:
            self._fail(process.session_id, process.giver, f"it {how}. That node's log says more.")

    def _fail(self, session_id: bytes, giver: Link | None, reason: str) -> None:
        if giver is None:
            self._head.send(wire.SessionFailed(session_id, reason))
        else:
            giver.send(HeirFound(None))

    @handles(wire.SessionReady)
    def on_ready(self, link: Link, message: wire.SessionReady) -> None:
        if (process := self.processes.get(message.ticket)) is not None:
            giver, process.giver, process.link = process.giver, None, link
            self._on_joined(link)
            if giver is not None:
                giver.send(HeirFound(link.peer))

    # Between a session and the head

    @handles(wire.SessionStatus)
    def on_status(self, link: Link, status: wire.SessionStatus) -> None:
        for process in self._of(status.row.id):
            if process.link is link:
                process.row, order, process.early_close = status.row, process.early_close, None
                self._head.send(status)
                if order is not None:
                    self.on_close(link, order)

    def _report_all(self) -> None:
        for process in self.processes.values():
            if process.row is not None:
                self._head.send(wire.SessionStatus(process.row, again=True))

    def _of(self, session_id: bytes) -> list[SessionProcess]:
        return [each for each in self.processes.values() if each.session_id == session_id]

    @handles(wire.MoveSession)
    def on_move(self, _link: Link, order: wire.MoveSession) -> None:
        for process in self._of(order.id):
            if process.link is not None and process.row is not None:
                process.link.send(order)

    @handles(wire.CloseSession)
    def on_close(self, _link: Link, order: wire.CloseSession) -> None:
        for process in self._of(order.id):
            if process.link is None or process.row is None:
                process.early_close = order
            else:
                process.link.send(order)
                self._host.call_later(ACTOR_EXIT_GRACE_S, partial(self._enforce, process, order))

    def _enforce(self, process: SessionProcess, order: wire.CloseSession) -> None:
        if process in self._of(order.id) and process.row and order.applies_to(process.row):
            self.explain_end(process, f"as it did not end, though {order.reason}.")
            process.kill()

    def explain_end(self, process: SessionProcess, why_killed: str) -> None:
        if process.row is not None:
            outcome = JobOutcome(f"The client's session was killed {why_killed}")
            self._ends.foretell(process.row.process_id, outcome)
