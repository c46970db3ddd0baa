"""A process's listeners for channels, and the thread that watches its links.

It starts with the process's first channel, and ends with its connection to the cluster.
"""

from __future__ import annotations

import os
import socket
import threading
import weakref
from collections import OrderedDict, deque
from functools import partial
from time import monotonic

from shoal.experimental.channel.endpoint import Endpoint, lost
from shoal.experimental.channel.ends import Outlet
from shoal.experimental.channel.link import ChannelLink
from shoal.experimental.channel.ring import BROKEN, CLOSED, Ring
from shoal.experimental.channel.spec import Attach, ChannelSpec, Close, Ended, Stream, Subscribe
from shoal.lifecycle import connected
from shoal.model import ids
from shoal.model.errors import RaySystemError
from shoal.model.settings import MAX_UNPROVEN_THREADS
from shoal.wire import sockets
from shoal.wire.accepting import Acceptor
from shoal.wire.loop import Loop
from shoal.wire.visits import Breaker, Visits
from shoal.worker.execution.context import Execution
from shoal.worker.node_access import NodeAccess

_TICK_S = 0.25
_REMEMBERED_ENDS = 1000
_ANSWER_TIMEOUT_S = 60.0


class Hub:
    def __init__(self, node_id: ids.NodeId, node_access: NodeAccess, execution: Execution) -> None:
        self.node_access = node_access
        self.execution = execution
        self.endpoints: dict[bytes, Endpoint] = {}
        self.attaching = threading.RLock()
        tcp = sockets.listen_tcp(ids.ip_of(node_id))
        self.id = ids.new_process_id(node_id, tcp.getsockname()[1])
        local = sockets.listen_local(sockets.local_name(self.id, "channel"))
        self._sockets = weakref.WeakSet([tcp, local])
        self._loop = Loop(self.id, node_access.credentials)
        self._lock = threading.Lock()
        self._closed = False
        self._endings: deque[tuple[float, Endpoint, int, str]] = deque()
        self._ended: OrderedDict[bytes, str] = OrderedDict()
        self._visits = Visits("shoal-channel-sender", self._serve, MAX_UNPROVEN_THREADS)
        self._acceptors = [Acceptor(self._loop, sock, self._visits.start) for sock in (tcp, local)]
        threading.Thread(target=self._run, name="shoal-channels", daemon=True).start()

    def create(self, spec: ChannelSpec) -> tuple[Endpoint, Outlet]:
        """A channel that this process writes."""
        seats = len(spec.seats_on(ids.node_of(self.id))) + len(spec.far_nodes())
        endpoint = Endpoint(self, spec, Ring.create(seats, spec.depth, spec.buffer_bytes))
        outlet = endpoint.open_outlet()
        self.endpoints[spec.id] = endpoint
        return endpoint, outlet

    def dial(self, peer: bytes, timeout_s: float) -> ChannelLink:
        """Raises OSError."""
        if why := self.node_access.dead_nodes.get(ids.node_of(peer)):
            raise ConnectionError(why)
        near = ids.node_of(peer) == ids.node_of(self.id)
        ip = ids.ip_of(peer)
        sock = socket.socket(socket.AF_UNIX if near else sockets.family_of(ip))
        try:
            sock.settimeout(timeout_s)
            sock.connect(sockets.local_name(peer, "channel") if near else (ip, ids.port_of(peer)))
            _send_promptly(sock)
            return self._link(
                self.node_access.credentials.connect_blocking(sock, self.id, peer), peer
            )
        except BaseException:
            sock.close()
            raise

    def _link(self, sock: socket.socket, peer: bytes) -> ChannelLink:
        sock.settimeout(_ANSWER_TIMEOUT_S)
        self._sockets.add(sock)
        return ChannelLink(sock, peer)

    # For endpoints

    def watch(self, link: ChannelLink, endpoint: Endpoint) -> None:
        link.sock.setblocking(False)
        with self._lock:
            if not self._closed:
                self._loop.watch(link.sock.fileno(), partial(self._read, link, endpoint))

    def hang_up(self, link: ChannelLink) -> None:
        with self._lock:
            self._loop.unwatch(link.sock.fileno())
        link.close()

    def end_soon(self, endpoint: Endpoint, reason: str, state: int = BROKEN) -> None:
        """Takes no lock, so finalizers may call it. A link has time to bring a better reason."""
        self._endings.append((monotonic() + _TICK_S, endpoint, state, reason))

    def on_ended(self, endpoint: Endpoint, state: int, reason: str) -> None:
        with self._lock:
            self._ended[endpoint.spec.id] = reason
            while len(self._ended) > _REMEMBERED_ENDS:
                self._ended.popitem(last=False)
            self.endpoints.pop(endpoint.spec.id, None)
        if endpoint.spec.graph:
            self.end_graph(endpoint.spec.graph, state, reason)

    def end_graph(self, graph: bytes, state: int, reason: str) -> None:
        with self._lock:  # out of the table first, or each would end the rest in turn
            endpoints = [each for each in self.all_endpoints() if each.spec.graph == graph]
            for endpoint in endpoints:
                self._ended[endpoint.spec.id] = reason
                self.endpoints.pop(endpoint.spec.id, None)
        for endpoint in endpoints:
            endpoint.end(state, reason)

    def all_endpoints(self) -> list[Endpoint]:
        return list(self.endpoints.values())

    def why_ended(self, channel: bytes) -> str | None:
        return self._ended.get(channel)

    # The thread

    def _run(self) -> None:
        try:
            self._tick()
            self._loop.run()
        finally:
            for acceptor in self._acceptors:
                acceptor.close()
            while self.endpoints:
                self.endpoints.popitem()[1].end(BROKEN, "one of its processes left the cluster")
            self._endings.clear()
            with self._lock:
                self._closed = True
                self._loop.close()

    def _read(self, link: ChannelLink, endpoint: Endpoint, _events: int) -> None:
        messages, is_open = link.poll()
        for message in messages:
            endpoint.on_message(link, message)
        if not is_open:
            endpoint.end(BROKEN, lost(link.peer))

    def _tick(self) -> None:
        self._loop.call_later(_TICK_S, self._tick)
        if not self.node_access.is_connected:
            return self._loop.stop()
        now = monotonic()
        while self._endings and self._endings[0][0] <= now:
            _, endpoint, state, reason = self._endings.popleft()
            endpoint.end(state, reason)
        # A node that is cut off, or loses power, closes no connection.
        for endpoint in self.all_endpoints():
            spec = endpoint.spec
            for node_id in (ids.node_of(spec.hub), *spec.far_nodes()):
                if why := self.node_access.dead_nodes.get(node_id):
                    endpoint.end(BROKEN, why)
                else:
                    self.node_access.depend_on(node_id)
        for endpoint in self.all_endpoints():
            if endpoint.is_wanted is not None and not endpoint.is_wanted():
                endpoint.end(CLOSED, "no process holds it any more")

    def _serve(self, sock: socket.socket, breaker: Breaker) -> None:
        try:
            link = self._check(sock)
            self._visits.on_proven(breaker)
            breaker.close()  # or its copy would keep the link open
            sock = link.sock
            self._answer(link)
        except OSError:
            sock.close()

    def _check(self, sock: socket.socket) -> ChannelLink:
        return self._link(*self.node_access.credentials.accept_blocking(sock, self.id))

    def _answer(self, link: ChannelLink) -> None:
        request, _ = link.receive()
        if not isinstance(request, (Attach, Subscribe, Stream, Close)):
            return link.close()
        if (endpoint := self.endpoints.get(request.channel)) is not None:
            if isinstance(request, Attach):
                return endpoint.on_attach(link, request.actor_id)
            if isinstance(request, Subscribe):
                return endpoint.on_subscribe(link)
            if isinstance(request, Stream):
                return endpoint.on_stream(link)
            endpoint.end(CLOSED, request.reason)
        if not isinstance(request, Stream):
            link.send(Ended(CLOSED, self.why_ended(request.channel) or "it ended long ago"))
        link.close()

    def abandon(self) -> None:
        """In a forked child, which must not keep its parent's links open."""
        for sock in list(self._sockets):
            if (fd := sock.detach()) >= 0:
                os.close(fd)
        self._closed = True
        self._loop.close()
        for endpoint in self.all_endpoints():
            endpoint.abandon()


def _send_promptly(sock: socket.socket) -> None:
    if sock.family != socket.AF_UNIX:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


_hub: Hub | None = None
_starting = threading.Lock()


def current_hub() -> Hub:
    global _hub
    backend = connected()
    if (node_access := backend.node_access) is None:
        raise RaySystemError(
            "Channels and compiled graphs need shared memory with a node, which a program that is "
            "connected through the client lacks. Run it as a job, or inside a task or an actor."
        )
    with _starting:
        if _hub is None or _hub.node_access is not node_access:
            _hub = Hub(backend.membership.node.id, node_access, backend.execution)
        return _hub


def _leave_in_child() -> None:
    global _hub, _starting
    if _hub is not None:
        _hub.abandon()
    _hub, _starting = None, threading.Lock()


os.register_at_fork(after_in_child=_leave_in_child)
