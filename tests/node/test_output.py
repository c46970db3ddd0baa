import os

from manual_clock import ManualClock
from shoal.node.output import OutputPipe


class SteppedLoop(ManualClock):
    def watch(self, _fd, on_event):
        self.on_event = on_event

    def unwatch(self, _fd):
        self.on_event = None


def test_only_a_line_that_stays_unended_is_sent_in_part():
    loop, sent, (ours, theirs) = SteppedLoop(), [], os.pipe()
    pipe = OutputPipe(loop, ours, lambda _: None, sent.append)
    for piece in (b"one", b"\ntw", b"o\nthree"):
        os.write(theirs, piece)
        loop.on_event(0)
        loop.advance(0.3)
    assert sent == [b"one\n", b"two\n"]
    loop.advance(0.3)
    assert sent[2:] == [b"three"]
    pipe.close()
    os.close(theirs)
