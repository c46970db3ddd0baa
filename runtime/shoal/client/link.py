"""The client's line to its session, which it resumes when the stream breaks.

Frames take a lane (`lane.py`) wherever one opens. Otherwise they take the stream itself: callers'
threads only append to queues, gRPC's own thread packs and sends, and one thread here reads.
"""

from __future__ import annotations

import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from typing import Any

import grpc
import msgspec

from shoal.client.endpoint import Endpoint, is_unproved, reason_of
from shoal.client.lane import CAN_POLL, Bell, Lane, Receiver
from shoal.client.lane_opening import LANE_HEADER
from shoal.client.messages import SESSION_HEADER, FromClient, Message, decode_from_session
from shoal.client.sequencing import Sequencer
from shoal.client.sigpipe import without_sigpipe
from shoal.worker.printing import write_safely

_FIRST_PAUSE_S = 0.02
_LONGEST_PAUSE_S = 0.5
# A session's grace does not run while there is no head, whose pod can take minutes to come back.
# A client cannot tell that from trouble of its own, so it tries for this many grace periods.
_GRACES_FOR_A_HEAD = 15
_FIRST_WARNING_S = 5.0
_LONGEST_SILENCE_S = 120.0
_DOZE_S = 0.02
# More than a gateway takes to reach a session, and less than a new session waits for its client.
_OFFER_S = 15.0
# A new stream would meet the same answer.
_FINAL = (
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
)


class Link:
    def __init__(
        self, endpoint: Endpoint, session_id: bytes, grace_s: float, quiet: bool, wants_lanes: bool
    ) -> None:
        self.lock = threading.RLock()
        self.lane: Lane | None = None
        self.before_sending: Callable[[], object] = lambda: None
        self.broken_since: float | None = None
        self.outlives_head = False  # its session does
        self._endpoint = endpoint
        self._quiet = quiet
        self._warned_at_s = 0.0  # into this break
        self._pause_s = _FIRST_PAUSE_S
        self._wants_lanes = wants_lanes and CAN_POLL
        self._offer_was_late = False
        self._metadata = [(SESSION_HEADER, session_id.hex())]
        self._grace_s = grace_s
        self._sequencer = Sequencer()
        self._bell: SimpleQueue[None] = SimpleQueue()  # a new one for each stream
        self._asleep = False
        self._failure = ""
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
        self._here = threading.local()

    def start(self, receiver: Receiver) -> None:
        self._thread = threading.Thread(
            target=self._run, args=(receiver,), name="shoal-client", daemon=True
        )
        self._thread.start()

    def send(self, message: Message) -> None:
        self._sequencer.send(message)
        if (lane := self.lane) is not None:
            lane.on_queued()
        else:
            self.wake()

    def send_bulk(self, messages: Iterator[Message]) -> None:
        """What has been dropped goes first, which may make room. The caller must then wait."""
        self.before_sending()
        self._sequencer.send_bulk(messages)
        self.wake()

    def wake(self) -> None:
        """Takes no lock."""
        if (lane := self.lane) is not None:
            lane.wake()
        elif self._bell.empty():
            self._bell.put(None)

    def wake_soon(self) -> None:
        """Takes no lock. What is not urgent waits a moment, to go with the next call."""
        if (lane := self.lane) is not None:
            lane.wake()
        elif self._asleep:
            self.wake()

    def attend(self) -> None:
        """Something is awaited, and no thread waits for it."""
        if (lane := self.lane) is not None:
            lane.attend()

    def needs_this_thread(self) -> bool:
        """Frames would stop if it waited, as a finalizer that runs on it may try to."""
        is_locked: bool = self.lock._is_owned()  # type: ignore[attr-defined]
        return is_locked or hasattr(self._here, "carries_frames")

    def leave_in_child(self) -> None:
        """What a forked child wrote would be taken for its parent's."""
        lane, self.lane = self.lane, None
        if lane is not None:
            lane.close()

    def close(self) -> None:
        self._closed.set()
        if (lane := self.lane) is not None:
            lane.end("it was closed")
        self._endpoint.close()
        if self._thread is not None and not self.needs_this_thread():
            self._thread.join()

    def unconfirmed(self) -> list[Message]:
        """What the session may not have received."""
        with self.lock:
            lists = self._sequencer.unconfirmed()
        messages: list[Message] = []
        for data in lists:
            with suppress(msgspec.DecodeError):  # the session could not read it either, and said so
                messages += msgspec.msgpack.decode(data, type=list[FromClient])
        return messages

    def _frames(self, bell: SimpleQueue[None], has_lane: SimpleQueue[bool]) -> Iterator[bytes]:
        self._here.carries_frames = True
        try:
            if has_lane.get(timeout=_OFFER_S):
                return
        except Empty:  # some proxies hold headers back until a message or the end follows them
            self._offer_was_late = True
            return
        while True:
            try:
                self.before_sending()
                with self.lock:
                    if bell is not self._bell:
                        return
                    frame = self._sequencer.next_frame()
            except Exception as error:  # to gRPC this would be one more broken stream
                self._failure = f"a message could not be sent ({error!r})"
                return
            if frame is not None:
                self._asleep = False
                yield frame
                continue
            try:
                bell.get(timeout=None if self._asleep else _DOZE_S)
            except Empty:
                self._asleep = True

    def _replace_bell(self) -> None:
        with self.lock:
            old, self._bell = self._bell, SimpleQueue()
            self._sequencer.restart()
        old.put(None)

    def _run(self, receiver: Receiver) -> None:
        self._here.carries_frames = True
        try:
            with closing(Bell()) as bell:
                reason = self._keep_connected(receiver, bell)
        except Exception as error:  # the channel was closed, or no one would ever be woken
            reason = repr(error)
        self._replace_bell()
        if not self._closed.is_set():
            receiver.on_lost(reason)

    def _keep_connected(self, receiver: Receiver, bell: Bell) -> str:
        """Returns why it has given up."""
        while True:
            try:
                stream, sock = self._open_stream()
                if sock is None:
                    reason = self._read_stream(stream, receiver)
                else:
                    reason = self._run_lane(stream, sock, receiver, bell)
            except grpc.RpcError as error:
                reason = reason_of(error)
                if error.code() in _FINAL:
                    return reason
                if is_unproved(error):
                    reason = "it no longer proves that it holds this client's token"
                    self._endpoint.try_another_way()
                self._endpoint.start_afresh()
            if self._failure:
                return self._failure
            if why := self._on_broken(reason):
                return why
            if self._closed.wait(self._pause_s):
                return "it was closed"
            self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)

    def _open_stream(self) -> tuple[Any, socket.socket | None]:
        """With its lane's socket, if it has one."""
        exchange: Any = self._endpoint.channel().stream_stream("/shoal.v1.Client/Exchange")
        self._replace_bell()
        has_lane: SimpleQueue[bool] = SimpleQueue()
        asks, self._offer_was_late = self._wants_lanes and not self._offer_was_late, False
        metadata = [*self._metadata, (LANE_HEADER, "1")] if asks else self._metadata
        sock = None
        try:
            stream = exchange(self._frames(self._bell, has_lane), metadata=metadata)
            offer = dict(stream.initial_metadata() or ()) if asks else {}
            if LANE_HEADER in offer:
                with suppress(OSError, ValueError):  # the stream does as well, only slower
                    ticket = bytes.fromhex(offer[LANE_HEADER])
                    sock = without_sigpipe(self._endpoint.open_lane, ticket)
        finally:
            has_lane.put(sock is not None)
        return stream, sock

    def _read_stream(self, stream: Iterator[bytes], receiver: Receiver) -> str:
        for frame in stream:
            self._on_working()
            try:
                self._receive(frame, receiver)
            except (ValueError, msgspec.DecodeError) as error:
                self._failure = f"it sent what this client cannot read ({error})"
                break
        return "the stream ended"

    def _run_lane(self, stream: Any, sock: socket.socket, receiver: Receiver, bell: Bell) -> str:
        lane = self.lane = Lane(
            sock, bell, self.lock, self._sequencer, self.before_sending, receiver
        )

        def on_stream_done(_stream: object) -> None:
            if stream.code() != grpc.StatusCode.OK:  # or else the lane has its last words to bring
                lane.end(reason_of(stream))

        try:
            stream.add_done_callback(on_stream_done)
            return lane.run(self._on_working)
        finally:
            with self.lock:
                lane.end("it was closed")
                lane.close()
                self.lane, self._failure = None, lane.failure
            self._endpoint.start_afresh()  # whatever broke the lane may have broken the channel

    def _on_broken(self, reason: str) -> str:
        """Returns why to give up, if it is time. The first new stream is always tried."""
        if self.broken_since is None:
            self.broken_since = time.monotonic()
            return ""
        broken_s = time.monotonic() - self.broken_since
        patience_s = self._grace_s * (_GRACES_FOR_A_HEAD if self.outlives_head else 1)
        if broken_s >= patience_s:
            return f"it could not be reached again within {patience_s:g} s ({reason})"
        pause_s = min(max(2 * self._warned_at_s, _FIRST_WARNING_S), _LONGEST_SILENCE_S)
        if broken_s >= self._warned_at_s + pause_s:
            self._warned_at_s = broken_s
            self._say(
                f"The cluster at {self._endpoint.target} has been out of reach for {broken_s:.0f} "
                f"s ({reason}). Trying for {patience_s - broken_s:.0f} s more."
            )
        return ""

    def _on_working(self) -> None:
        if self._warned_at_s:
            self._say(f"Connected to the cluster at {self._endpoint.target} again.")
        self.broken_since, self._warned_at_s, self._pause_s = None, 0.0, _FIRST_PAUSE_S

    def _say(self, text: str) -> None:
        if not self._quiet:
            write_safely(sys.stderr, f"shoal: {text}\n")

    def _receive(self, frame: bytes, receiver: Receiver) -> None:
        with self.lock:
            messages = self._sequencer.accept(frame)
            if messages is not None:
                self._sequencer.acted_on(messages)
            if self._sequencer.has_work:
                self.wake()
        if messages is not None:
            receiver.on_messages(decode_from_session(messages))
