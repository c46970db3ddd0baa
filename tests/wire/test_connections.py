"""Real loops on real sockets, and a real cluster's ports."""

import contextlib
import os
import random
import socket
import subprocess

import msgspec
import numpy as np
import psutil
import pytest

import shoal
from shoal.model import ids
from shoal.model.settings import MAX_FRAME_BYTES
from shoal.model.specs import TaskSpec
from shoal.wire import sockets
from shoal.wire.credentials import Credentials
from shoal.wire.frames import FrameError, decode_frames, encode_frames
from shoal.wire.handshake import ClientHandshake, HandshakeError, ServerHandshake
from shoal.wire.loop import Loop
from shoal.wire.messages.calls import Call, Define, Reply
from steering import PATIENCE_S, eventually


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


def certificates(folder):
    folder.mkdir()
    command = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=shoal -keyout tls.key -out tls.crt"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    (folder / "ca.crt").write_bytes((folder / "tls.crt").read_bytes())
    return str(folder)


@pytest.mark.parametrize("tls", [False, True])
def test_messages_of_any_size_arrive_whole_and_in_order(connect, tmp_path, tls):
    credentials = Credentials("token", certificates(tmp_path / "tls") if tls else None)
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


def test_a_certificate_from_another_authority_is_refused(connect, tmp_path):
    ours, theirs = (Credentials("token", certificates(tmp_path / name)) for name in "ab")
    _, _, client, turn_until = connect(theirs, ours)
    assert "certificate verify failed" in turn_until(lambda: client.reasons)[0]


def test_a_cluster_works_over_tls(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOAL_TLS_DIR", certificates(tmp_path / "tls"))
    cluster.add_node(num_cpus=0)
    cluster.add_node()
    shoal.init(cluster.address)
    double = shoal.remote(lambda array: 2 * array)
    assert shoal.get(double.remote(np.ones(10**6)), timeout=PATIENCE_S).sum() == 2 * 10**6


def test_any_change_to_the_handshake_is_noticed():
    rng = random.Random(0)
    for _ in range(2000):
        server, client = ServerHandshake("t", b"s"), ClientHandshake("t", b"c", b"s")
        spoiled = rng.randrange(3)

        def carry(step, data, spoiled=spoiled):
            data = bytearray(data)
            if step == spoiled:
                data[rng.randrange(1 if step == 2 else 0, len(data))] ^= rng.randrange(1, 256)
            return bytes(data)

        with pytest.raises(HandshakeError):
            client.step(carry(2, server.step(carry(1, client.step(carry(0, server.opening))))))


def test_a_spoiled_frame_gives_messages_or_a_frame_error():
    rng, refused = random.Random(0), 0
    frame = encode_frames([Define(0, TaskSpec("f", "f"), b"code"), Call(0, b"id", b"args")])
    for _ in range(20_000):
        data = bytearray(frame)
        for _ in range(rng.randint(1, 4)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        messages = []
        try:
            assert decode_frames(memoryview(data), messages) <= len(data)
        except FrameError:
            refused += 1
        assert all(isinstance(message, msgspec.Struct) for message in messages)
    assert refused


def test_a_frame_over_the_limit_is_refused_before_it_arrives():
    with pytest.raises(FrameError, match="over"):
        decode_frames(memoryview((MAX_FRAME_BYTES + 1).to_bytes(4, "big")), [])


def test_garbage_and_silence_on_every_port_harm_no_one(disconnected):
    shoal.init(num_cpus=1, include_dashboard=False)
    pid = shoal.remote(max_retries=0)(lambda: (os.getpid(), bytes(10**6)))
    before = shoal.get(pid.remote())[0]
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    ports = {c.laddr for p in processes for c in p.net_connections() if c.status == "LISTEN"}
    assert len(ports) >= 6
    with contextlib.ExitStack() as strangers:
        for address in ports:
            for noise in (b"", b"GET / HTTP/1.1\r\n", random.Random(0).randbytes(5000)):
                strangers.enter_context(socket.create_connection(address)).sendall(noise)
        assert shoal.get(pid.remote(), timeout=PATIENCE_S)[0] == before
        assert shoal.nodes()[0]["Alive"]
