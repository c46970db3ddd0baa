"""Machines, and links between their processes that behave as TCP and Unix sockets do.

Messages are really encoded and decoded. A link keeps their order, and nothing else does.
"""

import math
import zlib
from collections import deque
from copy import copy
from functools import partial

from shoal.model.ids import node_of
from shoal.wire.frames import decode_frames, encode_frames
from shoal.wire.host import HEAD_ID

_HEAD_DIAL_TIMEOUT_S = 10.0
_SYN_TIMEOUT_S = 127.0
_HELLO = object()
_RESET = "Connection reset by peer"


class Machine:
    def __init__(self):
        self.processes = {}
        self.frozen_until = 0.0
        self.cut_until = {}  # by the other machine
        self.vanished = False


class Link:
    """One end of a connection."""

    def __init__(self, process, peer, receiver, far_machine):
        self.process = process
        self.peer = peer
        self.receiver = receiver
        self.far_machine = far_machine
        self.other = None
        self.closed = False
        self.established = False
        self._network = process.world.network
        self._outbox = []
        self._flying = deque()  # frames, `_HELLO`, or last the reason why it closed
        self._arrived = deque()
        self._last_arrival = 0.0
        self._broken = False
        self._window = math.inf  # frames that the peer may leave unread
        self._is_full = False
        self._stand_in = self._rest = None
        process.links[self] = None

    def __repr__(self):
        return f"<link of {self.process.name} to {self.process.world.name_of(self.peer)}>"

    def hollow_out(self, stand_in):
        """The clock holds this one's methods, so it passes on what still comes to them."""
        rest = self._rest = copy(self)
        self.other.other, self._stand_in, self._outbox = rest, stand_in, []
        del self.process.links[self]
        self.process.links[rest] = None
        self.process.dirty.append(rest)
        return rest

    @property
    def backlog_bytes(self):
        if self._stand_in is not None:
            return self._stand_in.backlog_bytes
        return len(self._outbox) if self._is_full and not self.closed else 0

    def send(self, message):
        if self._stand_in is not None:
            self._stand_in.send(message)
        elif not self.closed:
            if not self._outbox:
                self.process.dirty.append(self)
            self._outbox.append(message)

    def flush(self):
        if self._outbox and self.established and self.process.alive:
            self._is_full = len(self._flying) + len(self.other._arrived) >= self._window
            if self._is_full:
                return
            outbox, self._outbox = self._outbox, []
            self._network.on_send(self, outbox)
            self.transmit(encode_frames(outbox))

    def _write_backlog(self):
        self.process.dirty.append(self._rest or self)
        self.process.wake()

    def close(self, reason="closed"):
        if self.closed:
            return
        if self._stand_in is not None:
            self._stand_in.close(reason)
            return
        self.closed = True
        self.flush()
        self.transmit("the peer hung up")
        del self.process.links[self]
        self.process.world.log(f"{self} closes: {reason}")
        if self.receiver is not None:
            self.process.call_soon(partial(self.receiver.on_closed, self, reason))

    def transmit(self, item):
        if self.other is None or self._broken:
            return
        when = self._network.arrival(self.process.machine, self.far_machine)
        self._last_arrival = max(self._last_arrival, when)
        if self._last_arrival < math.inf:
            self._flying.append(item)
            self._network.clock.at(self._last_arrival, self._land)

    def _land(self):
        if self._flying:
            self.other.arrive(self._flying.popleft())

    def arrive(self, item):
        if self._rest is not None:
            self._rest.arrive(item)
        elif not self.closed:
            self._arrived.append(item)
            self.process.readable[self] = None
            self.process.wake()

    def read(self):
        arrived, messages = self._arrived, []
        while arrived and type(arrived[0]) is bytes:
            frame = arrived.popleft()
            self._network.digest = zlib.crc32(frame, self._network.digest)
            decode_frames(memoryview(frame), messages)
        if self.other is not None and self.other._is_full:
            self._network.clock.after(0, self.other._write_backlog)
        if self.closed:
            return
        if messages:
            self._network.on_receive(self, messages)
            self.receiver.on_messages(self, messages)
        elif (item := arrived.popleft()) is not _HELLO:
            self.close(item)
        else:
            self.established = True
            if self.receiver is None:  # the side that accepts
                self.receiver = self.process.receiver
                if self.process.name.startswith("w"):
                    self._window = self._network.reply_window
                self.transmit(_HELLO)
            self.flush()
        if arrived:
            self._network.clock.after(0, self._read_on)

    def _read_on(self):
        if self._arrived and not self.closed:
            self.process.readable[self._rest or self] = None
            self.process.wake()

    def on_process_ended(self, violent):
        """A killed process may take the last of what it wrote to another machine with it."""
        self.closed = True
        if violent and self.far_machine is not self.process.machine:
            for _ in range(self._network.rng.randint(0, len(self._flying))):
                if type(self._flying[-1]) is bytes:
                    self._flying.pop()
        self.transmit("the peer hung up" if self.established else _RESET)

    def is_busy(self):
        return bool(self._flying)

    def reset(self):
        """What is on its way is lost, and each end finds out in its own time."""
        for end in (self, self.other):
            end._flying.clear()
            end._broken = True
            self._network.clock.after(self._network.delay_s(), partial(end.arrive, _RESET))


class Network:
    def __init__(self, clock, rng):
        self.clock = clock
        self.rng = rng
        self.listeners = {}
        self.machines = {}  # by node id, and HEAD_ID
        self.dial_delay_s = 0.0  # as when a SYN is lost
        self.digest = 0  # of all that was delivered, in order
        self.on_send = self.on_receive = lambda link, messages: None
        self.slow_share = rng.choice([0, 0.01, 0.05, 0.2])
        self.lag_share = rng.choice([0, 0.02, 0.1, 0.3])
        self.reply_window = rng.choice([math.inf, math.inf, 1, 3])  # as when replies are large
        self.slow_s = rng.choice([0.002, 0.02, 0.3])

    def delay_s(self):
        random = self.rng.random
        return random() * self.slow_s if random() < self.slow_share else 1e-4 + 3e-4 * random()

    def lag_s(self):
        """How long a process that has something to do waits for a core."""
        random = self.rng.random
        return random() ** 4 * min(self.slow_s, 0.05) if random() < self.lag_share else 0.0

    def arrival(self, source, target):
        if source is target:
            return self.clock.now + 2e-5
        if source.vanished or target.vanished:
            return math.inf
        # Each connection finds out by its own retransmissions that a partition has healed.
        cut_s = max(source.cut_until.get(target, 0.0) - self.clock.now, 0.0)
        return self.clock.now + (cut_s and cut_s * (1 + self.rng.random())) + self.delay_s()

    def pair(self, first, first_receiver, second, second_receiver):
        """As a socket pair that a child inherits."""
        ours = Link(first, b"", first_receiver, second.machine)
        theirs = Link(second, first.id, second_receiver, first.machine)
        ours.other, theirs.other = theirs, ours
        ours.established = theirs.established = True
        return ours, theirs

    def connect(self, process, peer, receiver, has_deadline):
        machine = self.machines[peer if peer == HEAD_ID else node_of(peer)]
        link = Link(process, peer, receiver, machine)
        when = self.arrival(process.machine, machine) + self.dial_delay_s
        if when < self.clock.now + _SYN_TIMEOUT_S:
            self.clock.at(when, partial(self._accept, link))
        else:
            process.call_later(_SYN_TIMEOUT_S, partial(link.close, "Connection timed out"))
        if has_deadline:
            give_up = partial(link.close, "it did not answer")
            process.call_later(_HEAD_DIAL_TIMEOUT_S, lambda: link.established or give_up())
        return link

    def _accept(self, link):
        if link.closed:
            return
        server = self.listeners.get(link.peer)
        if server and server.listening and server.machine is link.far_machine:
            link.other = Link(server, link.process.id, None, link.process.machine)
            link.other.other = link
            link.other.arrive(_HELLO)
        elif (when := self.arrival(link.far_machine, link.process.machine)) < math.inf:
            self.clock.at(when, partial(link.arrive, "Connection refused"))
