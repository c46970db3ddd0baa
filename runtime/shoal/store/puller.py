"""The receiving end of transfers: a few threads and connections for each source."""

from __future__ import annotations

import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from shoal.model import ids
from shoal.store import stream
from shoal.store.filling import Filling, WriteError
from shoal.store.opening import open_stream
from shoal.store.stream import Stream
from shoal.store.threads import ThreadPool
from shoal.wire import sockets
from shoal.wire.visits import Breaker

if TYPE_CHECKING:
    from shoal.wire.loop import Loop

_CONNECTIONS = 4

Answer = tuple[bytes, bytes]  # a status of `stream`, and the node that ELSEWHERE names


class Transfer:
    def __init__(
        self,
        key: bytes,
        filling: Filling,
        insists: bool,
        done: Callable[[Answer | Exception], None],
    ) -> None:
        """`done` is called on the loop, once nothing more will be written to the slot."""
        self.key = key
        self.size_bytes = filling.slot.size_bytes
        self.filling = filling
        self.insists = insists
        self.is_alone = stream.travels_alone(self.size_bytes, insists)
        self.done = done


class _Line:
    def __init__(self, stream: Stream, breaker: Breaker) -> None:
        self.stream = stream
        self.breaker = breaker
        self.used_at = time.monotonic()

    def close(self) -> None:
        self.breaker.close()
        self.stream.sock.close()


class Puller:
    """Pulls from one node."""

    def __init__(self, loop: Loop, node_id: bytes, port: int, timeout_s: float) -> None:
        self._loop = loop
        self._node_id = node_id
        self._address = ids.ip_of(node_id), port
        self._timeout_s = timeout_s
        self._threads = ThreadPool("shoal-pull", _CONNECTIONS)
        self._lock = threading.Lock()
        self._queue: deque[Transfer] = deque()
        self._idle: list[_Line] = []
        self._busy: set[Breaker] = set()
        self._closed = False

    def pull(self, transfer: Transfer) -> None:
        self._queue.append(transfer)
        self._threads.submit(self._run)

    def close(self) -> None:
        """Transfers that are under way or queued fail at once."""
        with self._lock:
            self._closed = True
            for breaker in self._busy:
                breaker.trip()
            while self._idle:
                self._idle.pop().close()
        self._threads.close()

    def _run(self) -> None:
        if not (batch := self._take_batch()):
            return
        line = None
        outcomes: Sequence[Answer | Exception]
        try:
            line = self._take_line()
            outcomes = self._exchange(line.stream, batch)
            self._give_back(line, reusable=True)
        # The first encrypted line imports its cipher, which fails if descriptors are short.
        except (OSError, ValueError, ImportError, WriteError) as error:
            if line is not None:
                self._give_back(line, reusable=False)
            outcomes = [error] * len(batch)
        for transfer, outcome in zip(batch, outcomes, strict=True):
            transfer.filling.end(sound=outcome == (stream.SENDING, b""))

        def report() -> None:
            for transfer, outcome in zip(batch, outcomes, strict=True):
                transfer.done(outcome)

        self._loop.call_from_thread(report)

    def _take_batch(self) -> list[Transfer]:
        batch: list[Transfer] = []
        size_bytes = 0
        with self._lock:
            while self._queue and len(batch) < stream.BATCH_OBJECTS:
                size_bytes += self._queue[0].size_bytes
                is_full = size_bytes > stream.BATCH_BYTES
                if batch and (is_full or batch[0].is_alone or self._queue[0].is_alone):
                    break
                batch.append(self._queue.popleft())
        return batch

    def _exchange(self, source: Stream, batch: list[Transfer]) -> list[Answer]:
        own_id, answers = self._loop.own_id, []
        requests = [stream.REQUEST.pack(t.key, t.size_bytes, own_id, t.insists) for t in batch]
        source.send(stream.COUNT.pack(len(batch)) + b"".join(requests))
        for transfer in batch:
            status, other_node = stream.ANSWER.unpack(source.receive(stream.ANSWER.size))
            answers.append((status, other_node))
            if status == stream.SENDING:
                source.receive_object(transfer.filling)
        if source.lends_pages:
            source.send(stream.RECEIVED)
        if source.receive(1) != stream.SOUND:
            raise ConnectionError("it did not vouch for what it sent")
        return answers

    def _take_line(self) -> _Line:
        with self._lock:
            while self._idle:
                line = self._idle.pop()
                if time.monotonic() < line.used_at + stream.IDLE_S / 2:
                    self._busy.add(line.breaker)
                    return line
                line.close()
        return self._dial()

    def _dial(self) -> _Line:
        sock, breaker = socket.socket(sockets.family_of(self._address[0])), None
        try:
            breaker = Breaker(sock)
            with self._lock:
                if self._closed:
                    raise ConnectionError("the node is gone")
                self._busy.add(breaker)
            sock.settimeout(self._timeout_s)
            sock.connect(self._address)
            sock = self._loop.credentials.connect_blocking(sock, self._loop.own_id, self._node_id)
            return _Line(open_stream(sock, self._timeout_s), breaker)
        except BaseException:
            if breaker is not None:
                with self._lock:
                    self._busy.discard(breaker)
                breaker.close()
            sock.close()
            raise

    def _give_back(self, line: _Line, reusable: bool) -> None:
        with self._lock:
            self._busy.discard(line.breaker)
            if reusable and not self._closed:
                line.used_at = time.monotonic()
                self._idle.append(line)
            else:
                line.close()
