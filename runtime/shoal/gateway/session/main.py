"""A session's process. It ends with its client, and then so does all that the client owned."""

from __future__ import annotations

import gc
import io
import os
import sys
import traceback
from collections.abc import Callable
from threading import RLock
from typing import Any, NoReturn

from msgspec import msgpack, structs

from shoal.client import messages as say
from shoal.gateway.heap import keep_freed_memory
from shoal.gateway.session.calls import RelayedCalls
from shoal.gateway.session.cluster import RelayedCluster
from shoal.gateway.session.line import Line
from shoal.gateway.session.objects import RelayedObjects
from shoal.gateway.session.orders import SessionOrders
from shoal.gateway.session.replies import Replies
from shoal.launch import linux
from shoal.model.errors import LocalRayletDiedError
from shoal.model.settings import MIB
from shoal.model.specs import JobSpec
from shoal.protocol.client_pb2 import OpenReply
from shoal.wire.credentials import Credentials
from shoal.wire.messages.processes import JobOutcome
from shoal.wire.routing import routes
from shoal.worker.driver import Driver

_UNSENT_OUTPUT_CHARS = 16 * MIB
_decode = msgpack.Decoder(list[say.FromClient]).decode


def main() -> NoReturn:
    try:
        linux.set_name("shoal-session")
        keep_freed_memory()
        _serve(msgpack.decode(sys.stdin.buffer.read(), type=SessionOrders))
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
        os._exit(1)
    os._exit(0)


def _serve(orders: SessionOrders) -> None:
    job = msgpack.decode(orders.job, type=JobSpec)
    driver = Driver(
        orders.node_id,
        Credentials.with_token(orders.token),
        lambda job_id: structs.replace(job, id=job_id, pid=os.getpid()),
        orders.quiet,
    )
    lock = driver.poller.lock
    with lock:
        line = Line(driver.loop, driver.owner.tasks.pending, orders)
    sys.stdout, sys.stderr = _ToClient(lock, line, False), _ToClient(lock, line, True)
    reply = OpenReply(
        session_id=orders.session_id,
        process_id=driver.process_id,
        membership=msgpack.encode(driver.membership),
    )
    with open(1, "wb", closefd=False) as gateway:
        gateway.write(reply.SerializeToString())
    os.dup2(2, 1)
    gc.freeze()
    gc.enable()
    close = None
    try:
        close = _relay(driver, line, orders.protocol)
        reason = "the client has closed it" if close else "the client was away for too long"
    except LocalRayletDiedError:
        reason = "the head's node has stopped"
    except Exception as error:
        traceback.print_exc(file=sys.__stderr__)
        reason = f"its session failed with {error!r}"
    cut_off = JobOutcome(f"The client was killed or cut off: {reason}.")
    driver.close(JobOutcome(close.failure, close.exit_code) if close else cut_off)
    line.sequencer.send(say.Ended(reason))
    line.finish()


def _relay(driver: Driver, line: Line, protocol: int) -> say.Close | None:
    """Until the client closes the session, or has been away for too long."""
    lock, owner, replies = driver.poller.lock, driver.owner, Replies(driver.poller, line)
    objects = RelayedObjects(
        lock, owner, driver.store, driver.objects, driver.actor_puts, driver.kept_puts,
        line, replies, protocol,
    )  # fmt: skip
    handlers: dict[type, Callable[..., Any]] = routes(
        objects,
        RelayedCalls(driver.loop, lock, driver.calls, owner.references, line, replies, objects),
        RelayedCluster(lock, driver.groups, driver.head, driver.explanations, replies, objects),
    )
    while True:
        driver.waiter.wait(lambda: line.inbox or line.abandoned)
        if not line.inbox:
            return None
        frame = line.inbox.popleft()
        for message in _decode(frame):
            if type(message) is say.Close:
                return message
            handlers[type(message)](message)
        with lock:
            line.sequencer.acted_on(frame)
            if line.sequencer.has_work:
                line.flush_soon()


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
