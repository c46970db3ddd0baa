"""Acting on a client's messages, and all that a session must take along to go on doing so."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import msgpack

from shoal.client import messages as say
from shoal.client.sequencing import SavedSequence
from shoal.gateway.session.calls import RelayedCalls, SavedStreams
from shoal.gateway.session.cluster import RelayedCluster
from shoal.gateway.session.holdings import SavedHoldings, restore_holdings, save_holdings
from shoal.gateway.session.objects import RelayedObjects
from shoal.gateway.session.presence import Presence
from shoal.gateway.session.replies import Replies
from shoal.gateway.session.transfers import (
    RelayedDownloads,
    RelayedUploads,
    SavedDownloads,
    SavedUpload,
)
from shoal.wire.frames import encode
from shoal.wire.messages.sessions import GetUploaded
from shoal.wire.routing import routes
from shoal.worker.driver import Driver
from shoal.worker.ownership.records import Entry

_decode = msgpack.Decoder(list[say.FromClient]).decode


class RelayState(NamedTuple):
    """It travels in the owner's estate, so it has only plain containers and the owner's records."""

    connections: int
    sequence: SavedSequence
    holdings: SavedHoldings
    unannounced: list[Entry]
    streams: SavedStreams
    upload: SavedUpload | None
    downloads: SavedDownloads
    questions: bytes  # a list of messages


class Relay:
    def __init__(self, driver: Driver, presence: Presence, protocol: int) -> None:
        self.is_paused = False  # it begins no frame
        self._driver = driver
        self._presence = presence
        self._line = line = presence.line
        self._is_acting = False
        self._unfinished: RelayState | None = None  # of a move
        lock, owner = driver.poller.lock, driver.owner
        self._replies = replies = Replies(driver.poller, line)
        self._objects = objects = RelayedObjects(
            lock,
            owner,
            driver.objects,
            driver.actor_puts,
            driver.kept_puts,
            line,
            replies,
            protocol,
        )
        self.uploads = RelayedUploads(lock, owner, driver.objects, objects.held, replies)
        self._downloads = RelayedDownloads(lock, owner, driver.store, objects.held, line)
        self._calls = RelayedCalls(
            driver.loop, lock, driver.calls, owner.references, line, replies, objects
        )
        cluster = RelayedCluster(
            lock, driver.groups, driver.head, driver.explanations, replies, objects
        )
        self._handlers: dict[type, Callable[..., Any]] = routes(
            objects, self.uploads, self._downloads, self._calls, cluster
        )

    def run(self, is_over: Callable[[], object]) -> say.Close | None:
        """Until the client closes the session, or `is_over`."""
        line, handlers, lock = self._line, self._handlers, self._driver.poller.lock
        wait, inbox = self._driver.waiter.wait, line.inbox
        while True:
            wait(lambda: (inbox and not self.is_paused) or is_over())
            with lock:
                if is_over():
                    return None
                if self.is_paused:
                    continue
                frame, self._is_acting = inbox.popleft(), True
            for message in _decode(frame):
                if type(message) is say.Close:
                    return message
                handlers[type(message)](message)
            with lock:
                self._is_acting = False
                line.sequencer.acted_on(frame)
                if line.sequencer.has_work:
                    line.flush_soon()

    # Moving, with the lock

    @property
    def is_at_rest(self) -> bool:
        return not (self._is_acting or self._replies.committed)

    def save(self) -> RelayState:
        """It is at rest, and does nothing from now on."""
        driver = self._driver
        downloads = self._downloads.save()
        gc.collect()  # a reference that is not found here would keep its object for good
        driver.objects.sweep()
        driver.loop.flush()
        driver.objects.keep_counts()
        return RelayState(
            self._presence.leave(),
            self._line.sequencer.save(),
            save_holdings(self._objects.held, driver.calls),
            self._objects.unannounced(),
            self._calls.streams,
            self.uploads.save(),
            downloads,
            encode(self._replies.take_unanswered()),
        )

    def restore(self, state: RelayState) -> None:
        """`resume` must follow."""
        driver, self._unfinished, self._is_acting = self._driver, state, True
        self._presence.row.connections = state.connections
        self._line.sequencer.restore(state.sequence)
        self._objects.held.update(restore_holdings(state.holdings, driver.objects, driver.calls))
        self._calls.restore(state.streams)
        for entry in state.unannounced:
            self._objects.announce(entry)
        self._downloads.restore(state.downloads)

    def resume(self, fetch: Callable[[GetUploaded], bytes | None]) -> None:
        """Without the lock: the part of `restore` that may wait."""
        state, self._unfinished = self._unfinished, None
        assert state is not None
        for question in _decode(state.questions):
            self._handlers[type(question)](question)
        if state.upload is not None:
            self.uploads.restore(state.upload, fetch)
        self._is_acting = False
