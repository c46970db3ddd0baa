import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from securing import treat_loopback_as_far
from shoal.store.opening import open_stream
from shoal.wire import sockets
from shoal.wire.credentials import Credentials
from shoal.wire.records import HEADER, MOST_PLAIN_BYTES, TAG_BYTES
from shoal.wire.tokens import new_token

WORDS = b"can this be read?"


@pytest.fixture
def connect(monkeypatch):
    """Gives the two ends of a new connection: the source's, and the puller's."""
    treat_loopback_as_far(monkeypatch)
    credentials = Credentials(new_token())

    def accept(listener):
        return open_stream(credentials.accept_blocking(listener.accept()[0], b"source")[0], 30)

    def connect():
        with sockets.listen_tcp(sockets.LOOPBACK) as listener, ThreadPoolExecutor() as pool:
            listener.settimeout(30)
            source = pool.submit(accept, listener)
            sock = socket.create_connection(listener.getsockname(), 30)
            puller = open_stream(credentials.connect_blocking(sock, b"puller", b"source"), 30)
            ends = source.result(), puller
        for end in ends:
            stack.enter_context(end.sock)
        return ends

    with ExitStack() as stack:
        yield connect


def on_the_wire(writer, reader):
    writer.send(WORDS)
    return reader.sock.recv(HEADER.size + len(WORDS) + TAG_BYTES, socket.MSG_WAITALL)


def test_each_direction_of_each_connection_has_its_own_key(connect):
    seen = [on_the_wire(*ends[::way]) for ends in (connect(), connect()) for way in (1, -1)]
    assert len(set(seen)) == 4 and not any(WORDS in record for record in seen)


def test_a_record_of_another_connection_is_refused(connect):
    record, (source, puller) = on_the_wire(*connect()), connect()
    source.sock.sendall(record)
    with pytest.raises(ConnectionError, match="changed on the way"):
        puller.receive(len(WORDS))


def test_reads_need_not_match_writes(connect):
    (source, puller), data = connect(), os.urandom(3 * MOST_PLAIN_BYTES)
    sizes = [1, 10, MOST_PLAIN_BYTES, 2 * MOST_PLAIN_BYTES - 11]
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: [source.send(part) for part in (data[:5], data[5:])])
        assert b"".join(map(puller.receive, sizes)) == data


def test_a_connection_that_ends_within_a_record_is_an_error(connect):
    source, puller = connect()
    source.sock.sendall(on_the_wire(source, puller)[:-1])
    source.sock.close()
    with pytest.raises(ConnectionError, match="hung up"):
        puller.receive(len(WORDS))
