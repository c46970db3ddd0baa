"""Real loops on real sockets."""

import os
import socket

import pytest

from securing import tls_dir, treat_loopback_as_far
from shoal.model import ids
from shoal.model.settings import MAX_FRAME_BYTES, MIB
from shoal.wire import frames, sockets
from shoal.wire.credentials import Credentials
from shoal.wire.frames import FrameError, decode_frames, read_frame
from shoal.wire.handshake import ClientHandshake, HandshakeError, ServerHandshake
from shoal.wire.loop import Loop
from shoal.wire.messages.calls import Reply
from shoal.wire.tokens import new_token
from steering import eventually


class Recorder:
    def __init__(self):
        self.messages, self.reasons = [], []

    def on_messages(self, link, messages):
        self.messages += messages

    def on_closed(self, link, reason):
        self.reasons.append(reason)


@pytest.fixture
def connect():
    loops = []

    def turn_until(condition):
        def turned():
            for _ in range(50):
                for loop in loops:
                    loop.dispatch(loop.poll(0))
            return condition()

        return eventually(turned)

    def connect(server_credentials, client_credentials, wrong_peer=False):
        listener = sockets.listen_tcp("127.0.0.1")
        port = listener.getsockname()[1]
        server_id = ids.new_node_id("127.0.0.1", port)
        loops.append(Loop(server_id, server_credentials))
        loops.append(Loop(ids.new_node_id("127.0.0.1", 1), client_credentials))
        server, client = Recorder(), Recorder()
        loops[0].serve(listener, server)
        peer = ids.new_node_id("127.0.0.1", port) if wrong_peer else server_id
        return loops[1].connect(peer, client), server, client, turn_until

    yield connect
    for loop in loops:
        loop.close()


@pytest.mark.parametrize("way", ["plain", "token", "folder"])
def test_messages_of_any_size_arrive_whole_and_in_order(connect, tmp_path, monkeypatch, way):
    if way != "plain":
        treat_loopback_as_far(monkeypatch)
    credentials = Credentials(new_token())
    if way == "folder":
        credentials = Credentials("weak", tls_dir(tmp_path / "tls"))
    link, server, _, turn_until = connect(credentials, credentials)
    sent = [Reply(b"id", os.urandom(size), 0.0, 0.0) for size in (1, 9_000_000, 5, 9_000_000, 0)]
    for message in sent:
        link.send(message)
    turn_until(lambda: len(server.messages) == len(sent))
    assert server.messages == sent


@pytest.mark.parametrize(
    ("token", "wrong_peer", "reason"),
    [("wrong", False, "the token is wrong"), ("token", True, "another Shoal process")],
)
def test_nothing_is_delivered_without_the_proof(connect, token, wrong_peer, reason):
    link, server, client, turn_until = connect(Credentials("token"), Credentials(token), wrong_peer)
    link.send(Reply(b"id", b"", 0.0, 0.0))
    turn_until(lambda: client.reasons)
    assert reason in client.reasons[0]
    assert server.messages == []


def test_a_certificate_from_another_authority_is_refused(connect, tmp_path, monkeypatch):
    treat_loopback_as_far(monkeypatch)
    ours, theirs = (Credentials("token", tls_dir(tmp_path / name)) for name in "ab")
    _, _, client, turn_until = connect(theirs, ours)
    assert "ca.crt does not vouch" in turn_until(lambda: client.reasons)[0]


def test_a_server_with_another_token_gets_no_proof(connect, monkeypatch):
    treat_loopback_as_far(monkeypatch)
    _, _, client, turn_until = connect(Credentials(new_token()), Credentials(new_token()))
    assert turn_until(lambda: client.reasons) == ["the token is wrong"]


def test_a_server_takes_no_plain_text_that_it_did_not_offer():
    credentials = Credentials(new_token())
    server, client = ServerHandshake(credentials, b"s"), ClientHandshake(credentials, b"c", b"s")
    server.open(lambda: False)
    client.open(lambda: True)
    answer = client.step(ServerHandshake(credentials, b"s").open(lambda: True))
    with pytest.raises(HandshakeError, match="not offered"):
        server.step(answer[: server.needed])


def test_a_far_client_encrypts_even_if_plain_text_is_offered():
    credentials = Credentials(new_token())
    client = ClientHandshake(credentials, b"c", b"s")
    client.open(lambda: False)
    client.step(ServerHandshake(credentials, b"s").open(lambda: True))
    assert client.take_tls() is not None


def test_a_frame_over_the_limit_is_refused_before_it_arrives():
    with pytest.raises(FrameError, match="over"):
        decode_frames(memoryview((MAX_FRAME_BYTES + 1).to_bytes(4, "big")), [])


def test_a_blocking_reader_refuses_a_frame_over_the_limit_before_it_arrives():
    near, far = socket.socketpair()
    with near, far, pytest.raises(FrameError, match="over"):
        far.sendall((MAX_FRAME_BYTES + 1).to_bytes(4, "big"))
        read_frame(near)


def test_a_message_over_the_limit_closes_its_connection_with_the_reason(connect, monkeypatch):
    monkeypatch.setattr(frames, "MAX_FRAME_BYTES", 20 * MIB)
    link, server, client, turn_until = connect(Credentials("token"), Credentials("token"))
    link.send(Reply(b"id", bytes(20 * MIB), 0.0, 0.0))
    assert f"is over {20 * MIB}" in turn_until(lambda: client.reasons)[0]
    assert server.messages == []


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("head", ("head", 1)),
        (" a_b.svc:80\n", ("a_b.svc", 80)),
        ("::1", ("::1", 1)),
        ("[::1]", ("::1", 1)),
        ("[::1]:80", ("::1", 80)),
    ],
)
def test_an_address_is_read(text, address):
    assert sockets.parse_address(text, 1) == address
