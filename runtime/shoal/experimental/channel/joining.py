"""How a reader finds its seat, and how any process closes a channel."""

from __future__ import annotations

from time import monotonic

from shoal.experimental.channel.endpoint import Endpoint, lost
from shoal.experimental.channel.ends import Inlet
from shoal.experimental.channel.extents import SharedFile
from shoal.experimental.channel.hub import Hub
from shoal.experimental.channel.link import ChannelLink
from shoal.experimental.channel.ring import BROKEN, CLOSED, Ring, closed_error
from shoal.experimental.channel.spec import (
    ANYONE,
    Attach,
    ChannelSpec,
    Close,
    Ended,
    Message,
    Refused,
    Relay,
    Seated,
    Stream,
    Subscribe,
)
from shoal.model.errors import RayChannelTimeoutError, RaySystemError
from shoal.model.ids import node_of

_DIAL_S = 2.0


def own_actor_id(hub: Hub) -> bytes:
    return actor.id if (actor := hub.execution.actor) else ANYONE


def join(hub: Hub, spec: ChannelSpec, timeout_s: float | None) -> Inlet:
    """This process's one inlet, however many copies of the channel it has."""
    if (endpoint := hub.endpoints.get(spec.id)) is not None and endpoint.inlet is not None:
        return endpoint.inlet
    actor_id, node_id = own_actor_id(hub), node_of(hub.id)
    if {actor_id, ANYONE}.isdisjoint(spec.seats_on(node_id)):
        who = f"Actor {actor_id.hex()}" if actor_id else "This process"
        raise RaySystemError(
            f"{who}, on node {node_id.hex()}, is not among the channel's readers. List each "
            "reader, with its node, when the channel is made. One that has moved needs a new one."
        )
    with hub.attaching:
        if (endpoint := hub.endpoints.get(spec.id)) is None:
            if reason := hub.why_ended(spec.id):
                raise closed_error(reason)
            try:
                host = spec.hub
                if node_of(host) != node_id:
                    host, endpoint = _subscribe(hub, spec, timeout_s)
                if endpoint is None:
                    return _attach(hub, spec, host, timeout_s)
            except RayChannelTimeoutError:
                raise
            except OSError as error:
                raise closed_error(f"{lost(spec.hub)} or out of reach ({error})") from None
        return endpoint.inlet or endpoint.open_inlet(endpoint.claim_seat(actor_id))


def _subscribe(
    hub: Hub, spec: ChannelSpec, timeout_s: float | None
) -> tuple[bytes, Endpoint | None]:
    """This node's relay, and its endpoint if that is this process."""
    link = _dial(hub, spec.hub, timeout_s)
    # Made before asking, since other readers are sent here as soon as this process is chosen.
    ring = Ring.create(len(spec.seats_on(node_of(hub.id))), spec.depth, spec.buffer_bytes)
    endpoint = hub.endpoints[spec.id] = Endpoint(hub, spec, ring)
    try:
        answer, _ = _ask(link, Subscribe(spec.id))
        assert isinstance(answer, Relay)
        if answer.hub != hub.id:
            hub.endpoints.pop(spec.id, None)
            link.close()
            return answer.hub, None
        stream = _dial(hub, spec.hub, None)
        stream.send(Stream(spec.id))
    except BaseException as error:
        link.close()
        endpoint.end(BROKEN, str(error).removeprefix("Channel closed: ").rstrip(".") or repr(error))
        raise
    endpoint.start_relay(link, stream.sock)
    return hub.id, endpoint


def _attach(hub: Hub, spec: ChannelSpec, host: bytes, timeout_s: float | None) -> Inlet:
    link = _dial(hub, host, timeout_s)
    try:
        answer, fds = _ask(link, Attach(spec.id, own_actor_id(hub)))
        assert isinstance(answer, Seated)
        if not fds:
            raise RaySystemError("This process has no file descriptor left for a channel.")
        endpoint = Endpoint(hub, spec, Ring(SharedFile(fds[0]), answer.seats, spec.depth))
    except BaseException:
        link.close()
        raise
    inlet = endpoint.open_inlet(answer.seat)
    hub.endpoints[spec.id] = endpoint
    endpoint.add_link(link)
    return inlet


def _dial(hub: Hub, peer: bytes, timeout_s: float | None) -> ChannelLink:
    """A peer whose code holds the GIL is slow to answer, and not dead."""
    began = monotonic()
    while True:
        try:
            return hub.dial(peer, _DIAL_S)
        except TimeoutError:
            hub.node_access.check_running()
            if timeout_s is not None and monotonic() - began >= timeout_s:
                text = (
                    f"Timed out after {timeout_s:g} s waiting for the channel's writer to answer."
                )
                raise RayChannelTimeoutError(text) from None


def _ask(link: ChannelLink, request: Message) -> tuple[Message, list[int]]:
    link.send(request)
    answer, fds = link.receive()
    if isinstance(answer, Ended):
        raise closed_error(answer.reason)
    if isinstance(answer, Refused):
        raise RaySystemError(answer.reason)
    return answer, fds


def close(hub: Hub, spec: ChannelSpec, reason: str) -> None:
    if (endpoint := hub.endpoints.get(spec.id)) is not None:
        endpoint.end(CLOSED, reason)
    elif not hub.why_ended(spec.id):
        try:
            link = _dial(hub, spec.hub, None)
            with link.sock:
                link.send(Close(spec.id, reason))
                link.receive()
        except OSError:  # the writer is gone, and the channel with it
            pass
