import socket
from random import Random

import msgspec
import pytest

from shoal.client.framed_socket import LENGTH, RECORD_BYTES, FramedSocket
from shoal.client.landing import Landing
from shoal.client.messages import Chunk
from shoal.client.sequencing import Sequencer, chunks

MIB = 2**20


@pytest.fixture
def pair():
    near, far = socket.socketpair()
    with near, far:
        near.setblocking(False)
        far.setblocking(False)
        yield near, far


@pytest.mark.parametrize("seed", range(10))
def test_frames_are_whole_wherever_their_bytes_are_cut(pair, seed):
    rng, reader, got = Random(seed), FramedSocket(pair[1]), []
    frames = [rng.randbytes(rng.choice([0, 1, 30, RECORD_BYTES - 4, 50_000])) for _ in range(40)]
    data = memoryview(b"".join(LENGTH.pack(len(each)) + each for each in frames))
    while data:
        data = data[pair[0].send(data[: rng.choice([1, 2, 5, 100, 40_000])]) :]
        while more := reader.read():
            got += more
    assert got == frames
    pair[0].close()
    with pytest.raises(ConnectionError):
        reader.read()


def test_what_a_full_socket_has_not_taken_follows_in_order(pair):
    (writer, reader), sender, receiver = map(FramedSocket, pair), Sequencer(), Sequencer()
    value, got = Random(0).randbytes(8 * MIB + 5), b""
    sender.send_bulk(chunks(1, [(0, value)]))
    assert writer.write(sender) and writer.unsent
    while (frames := reader.read()) or writer.write(sender):
        for frame in frames:
            (chunk,) = msgspec.msgpack.decode(receiver.accept(frame), type=list[Chunk])
            got += chunk.data
    assert got == value


@pytest.mark.parametrize("request_number", [1, 200, 70_000, 2**40])
def test_chunks_land_in_their_place_unless_they_have_been_seen(pair, request_number):
    value, room = Random(0).randbytes(3 * MIB), memoryview(bytearray(3 * MIB))
    sender, receiver = Sequencer(), Sequencer()
    landing = Landing(receiver, lambda _, offset, size: room[offset : offset + size])
    writer, reader = FramedSocket(pair[0]), FramedSocket(pair[1], landing.divert)
    sender.send_bulk(chunks(request_number, [(0, value)]))

    def landed():
        while (frames := reader.read()) or writer.write(sender):
            for frame in frames:
                if receiver.accept(frame) is not None:
                    assert frame is landing.stand_in
                    yield (chunk := landing.take()).request, chunk.offset

    assert list(landed()) == [(request_number, n * MIB) for n in range(3)] and room == value
    room[:] = bytes(3 * MIB)
    sender.restart()
    assert not list(landed()) and room == bytes(3 * MIB)
