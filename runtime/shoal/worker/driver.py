"""Joining a node as a driver, and the order in which a driver leaves."""

from __future__ import annotations

import _thread
import socket
from collections.abc import Callable
from functools import partial

from shoal.model.ids import NodeId, ProcessId
from shoal.model.settings import CONNECT_TIMEOUT_S
from shoal.model.specs import JobSpec
from shoal.store.arena import request_arena
from shoal.wire import sockets
from shoal.wire.credentials import Credentials
from shoal.wire.frames import encode_frames, read_frame
from shoal.wire.messages.processes import Attach, Attached, JobOutcome, Leaving
from shoal.wire.routing import routes
from shoal.worker import job_outcome
from shoal.worker.core import Core, listen
from shoal.worker.driver_output import DriverOutput
from shoal.worker.execution.context import Execution
from shoal.worker.interrupts import guard_handlers
from shoal.worker.last_actors import end_actors
from shoal.worker.ownership.owner import Owner

_FAREWELL_S = 2.0
_UNREAD_IN_WORKERS_S = 1.0


class Driver(Core):
    def __init__(
        self,
        node_id: NodeId,
        credentials: Credentials,
        job_for: Callable[[ProcessId], JobSpec],
        quiet: bool,
        cluster_is_own: bool = False,
        movable: bool = False,
    ) -> None:
        """Raises OSError if the node is not on this machine."""
        sock = socket.socket(socket.AF_UNIX)
        listeners: list[socket.socket] = []
        try:
            sock.settimeout(6 * CONNECT_TIMEOUT_S)
            sock.connect(sockets.local_name(node_id))
            process_id, listeners = listen(node_id)
            job = job_for(process_id)
            credentials.connect_blocking(sock, process_id, node_id)
            sock.sendall(encode_frames([Attach(job)]))
            first, *others = read_frame(sock)
            assert isinstance(first, Attached)
        except BaseException as error:
            for each in (sock, *listeners):
                each.close()
            if isinstance(error, TimeoutError):
                raise TimeoutError(
                    f"Node {node_id.hex()} does not answer. It is frozen, or out of file "
                    "descriptors, which its log would say."
                ) from None
            raise
        arena = partial(request_arena, credentials, process_id, node_id)
        self._output = output = DriverOutput(quiet)
        super().__init__(
            process_id,
            listeners,
            sock,
            credentials,
            first.membership,
            job,
            Execution(),
            arena,
            output.say,
        )
        self._cluster_is_own = cluster_is_own  # then no one is left to ask how this ended
        if movable:
            self.owner.settle_on(node_id)
        self._print_for(self.owner)
        self.owner.on_messages(self.agent, others)
        guard_handlers(self.poller.lock)
        self.poller.start()
        job_outcome.before_bare_exit(lambda: self._announce(job_outcome.outcome_so_far()))

    def _print_for(self, owner: Owner) -> None:
        owner.routes.update(routes(self._output))
        owner.on_link_closed.append(self._output.on_link_closed)

    def take_over(self, owner: Owner) -> None:
        """With the lock: go on as the job's driver, whose earlier process has moved it here."""
        self._act_through(owner)
        self._print_for(owner)
        self._reporter.follow(owner.tasks.pending)
        self._silence.follow(owner.head, owner.actors)
        self.teardown.follow(owner.actors)
        self.execution.estates = lambda: [owner]

    def close_after_move(self) -> None:
        """The job goes on elsewhere."""
        with self.poller.lock:
            self._reporter.follow({})
            if self.poller.running:
                self.reports.hand_over()
        self.poller.wait(lambda: not self.agent.backlog_bytes, _FAREWELL_S)
        super().close()

    def close(self, outcome: JobOutcome | None = None) -> None:
        """Waits for its actors' hooks, for what workers have printed, and for the head."""
        outcome = outcome or self._own_outcome()
        if self.poller.is_held_here():
            _thread.start_new_thread(self.close, (outcome,))
            return
        self._announce(outcome)
        self.teardown.deliver_last_calls()
        with self.poller.lock:
            if self.poller.running:
                self.reports.hand_over()
                self.owner.leasing.say_farewell()
        try:
            self._flush_output()
            self._report_unread()
            if self.owner.head.link is not None:  # or it has never had an actor
                end_actors(self.owner, self.poller)
                self._flush_output()
        finally:
            super().close()

    def _flush_output(self) -> None:
        output = self._output
        with self.poller.lock:
            output.flush(self.agent)
        self.poller.wait(lambda: output.is_flushed and not self.owner.head.unanswered, _FAREWELL_S)

    def _own_outcome(self) -> JobOutcome:
        outcome = job_outcome.outcome_so_far()
        if not (outcome.failure or self._cluster_is_own) and job_outcome.is_exiting():
            job_outcome.send_status_at_exit(self.process_id, self.loop.credentials)
        return outcome

    def _announce(self, outcome: JobOutcome) -> None:
        with self.poller.lock:
            if self.poller.running:
                self.agent.send(Leaving(outcome))
                self.loop.flush()

    def _report_unread(self) -> None:
        unread = self.owner.unread
        with self.poller.lock:
            unread.report_all()
            unread.ask_workers()
        self.poller.wait(lambda: not unread.holding_workers, _UNREAD_IN_WORKERS_S)
        unread.ignore_all()  # what fails from now on fails because the job is ending
