"""A session's process. It ends with its client, and then so does all that the client owned."""

from __future__ import annotations

import io
import os
import sys
import traceback
from collections.abc import Callable
from threading import RLock
from typing import NoReturn

from msgspec import msgpack, structs

from shoal.client import messages as say
from shoal.gateway.heap import keep_freed_memory
from shoal.gateway.session.line import Line
from shoal.gateway.session.moving import Arriving, Leaving
from shoal.gateway.session.presence import Presence
from shoal.gateway.session.relay import Relay, RelayState
from shoal.model.errors import LocalRayletDiedError
from shoal.model.settings import MIB
from shoal.wire.credentials import Credentials
from shoal.wire.messages.processes import JobOutcome
from shoal.wire.messages.sessions import SessionReady, SessionSetup, StartSession
from shoal.wire.routing import routes
from shoal.worker.driver import Driver

_UNSENT_OUTPUT_CHARS = 16 * MIB


def run_session(setup: bytes, credentials: Credentials) -> NoReturn:
    """In a fork of the template."""
    try:
        keep_freed_memory()
        _serve(msgpack.decode(setup, type=SessionSetup), credentials)
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
        os._exit(1)
    os._exit(0)


def _serve(setup: SessionSetup, credentials: Credentials) -> None:
    order, job = setup.order, setup.order.terms.job
    driver = Driver(
        setup.node_id,
        credentials,
        lambda own_id: structs.replace(job, id=job.id or own_id, pid=os.getpid()),
        order.terms.quiet,
        movable=True,
    )
    sessions: list[_Session] = []

    def begin(state: RelayState | None = None) -> None:
        has_settled = arriving.has_settled if arriving else lambda: True
        sessions.append(_Session(driver, order, state, has_settled))

    with driver.poller.lock:
        driver.agent.send(SessionReady(setup.ticket))
        arriving: Arriving | None = Arriving(driver, begin) if job.id else None
        if arriving is None:
            begin()
        driver.poller.tend()
    if arriving is None or arriving.wait():
        sessions[0].serve(arriving)


class _Session:
    def __init__(
        self,
        driver: Driver,
        order: StartSession,
        state: RelayState | None,
        has_settled: Callable[[], bool],
    ) -> None:
        """With the lock."""
        self._driver = driver
        lock, home = driver.poller.lock, driver.home
        order = structs.replace(order, terms=structs.replace(order.terms, job=driver.job))
        self._presence = presence = Presence(
            driver.loop, driver.agent, driver.owner.tasks.pending, order
        )
        self._relay = Relay(driver, presence, order.terms.protocol)
        self._leaving = Leaving(driver, order, presence, self._relay, has_settled)
        if state is not None:
            self._relay.restore(state)
        sys.stdout, sys.stderr = (_ToClient(lock, presence.line, each) for each in (False, True))
        home.routes.update(routes(presence, self._leaving))
        home.on_node_died.append(presence.on_node_died)
        presence.report()

    def serve(self, arriving: Arriving | None) -> None:
        """Until the client closes the session, the head does, or it has moved."""
        driver, presence, leaving = self._driver, self._presence, self._leaving
        close = None
        try:
            if arriving is not None:
                self._relay.resume(arriving.fetch)
            close = self._relay.run(lambda: presence.end_reason or leaving.has_left)
            if leaving.has_left:
                leaving.finish()
            reason = "the client has closed it" if close else presence.end_reason
        except LocalRayletDiedError:
            reason = "the node of its session has stopped"
        except Exception as error:
            traceback.print_exc(file=sys.__stderr__)
            reason = f"its session failed with {error!r}"
        with driver.poller.lock:
            leaving.stay()
        if leaving.has_left:
            driver.close_after_move()
            return
        cut_off = JobOutcome(f"The client was killed or cut off: {reason}.")
        driver.close(JobOutcome(close.failure, close.exit_code) if close else cut_off)
        presence.line.sequencer.send(say.Ended(reason))
        presence.line.finish()


class _ToClient(io.TextIOBase):
    """What a driver would print, its workers' output above all."""

    def __init__(self, lock: RLock, line: Line, is_stderr: bool) -> None:
        self._lock = lock
        self._line = line
        self._is_stderr = is_stderr
        self._unsent_chars = 0

    def write(self, text: str) -> int:
        with self._lock:
            if not self._line.sequencer.outbox:
                self._unsent_chars = 0
            if self._unsent_chars < _UNSENT_OUTPUT_CHARS:
                self._unsent_chars += len(text)
                self._line.send(say.Printed(text, self._is_stderr))
                if self._unsent_chars >= _UNSENT_OUTPUT_CHARS:
                    warning = "shoal: the client cannot keep up, so some output is left out.\n"
                    self._line.send(say.Printed(warning, True))
        return len(text)
