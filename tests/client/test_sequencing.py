from collections import deque
from random import Random

import msgspec
import pytest

from shoal.client import sequencing
from shoal.client.messages import Chunk, Printed
from shoal.client.sequencing import FRAME_BYTES, WINDOW_BYTES, Sequencer, chunks
from shoal.protocol.client_pb2 import Frame


class End:
    def __init__(self):
        self.sequencer = Sequencer()
        self.sent, self.got = [], []
        self.in_flight, self.unhandled = deque(), deque()

    def send(self, text):
        self.sent.append(text)
        self.sequencer.send(Printed(text, False))

    def write(self):
        if (frame := self.sequencer.next_frame()) is not None:
            self.in_flight.append(frame)

    def read(self, other):
        if other.in_flight and (data := self.sequencer.accept(other.in_flight.popleft())):
            self.unhandled.append(data)

    def handle(self):
        if self.unhandled:
            data = self.unhandled.popleft()
            self.got += [each.text for each in msgspec.msgpack.decode(data, type=list[Printed])]
            self.sequencer.acted_on(data)


@pytest.mark.parametrize("seed", range(30))
def test_every_message_arrives_once_and_in_order_whenever_streams_break(seed, monkeypatch):
    monkeypatch.setattr(sequencing, "WINDOW_BYTES", 200)
    monkeypatch.setattr(sequencing, "FRAME_BYTES", 40)
    monkeypatch.setattr(sequencing, "_ACKNOWLEDGE_BYTES", 50)
    rng, ends = Random(seed), (End(), End())
    for step in range(3000):
        end, other = rng.sample(ends, 2)
        roll = rng.random()
        if roll < 0.15:
            end.send(str(step))
        elif roll < 0.45:
            end.write()
        elif roll < 0.75:
            end.read(other)
        elif roll < 0.98:
            end.handle()
        else:
            for each in ends:
                each.in_flight.clear()
                each.sequencer.restart()
    for _ in range(1000):
        for end, other in (ends, ends[::-1]):
            end.write()
            other.read(end)
            other.handle()
    assert ends[0].got == ends[1].sent and ends[1].got == ends[0].sent


def test_a_large_value_waits_for_the_window_and_lets_calls_pass():
    sender, receiver = Sequencer(), Sequencer()
    sender.send_bulk(chunks(1, [(0, bytes(3 * WINDOW_BYTES))]))
    frames = list(iter(sender.next_frame, None))
    assert WINDOW_BYTES <= sum(map(len, frames)) < WINDOW_BYTES + FRAME_BYTES
    sender.send(Printed("urgent", False))
    assert not sender.has_work
    for frame in frames[:2]:
        receiver.acted_on(receiver.accept(frame))
    sender.accept(receiver.next_frame())
    first, *_ = msgspec.msgpack.decode(
        Frame.FromString(sender.next_frame()).messages, type=list[Printed | Chunk]
    )
    assert first == Printed("urgent", False)


def test_a_frame_as_any_protobuf_library_writes_it_is_read():
    assert (
        Sequencer().accept(Frame(sequence=1, messages=b"x" * 50).SerializeToString()) == b"x" * 50
    )
