import os

from shoal.node.output import OutputPipe


class SteppedLoop:
    def __init__(self):
        self.time_s, self.timers = 0.0, []

    def now(self):
        return self.time_s

    def watch(self, _fd, on_event):
        self.on_event = on_event

    def unwatch(self, _fd):
        self.on_event = None

    def call_later(self, delay_s, callback):
        self.timers.append((self.time_s + delay_s, callback))

    def advance(self, by_s):
        self.time_s += by_s
        for timer in [each for each in self.timers if each[0] <= self.time_s]:
            self.timers.remove(timer)
            timer[1]()


def test_only_a_line_that_stays_unended_is_sent_in_part(tmp_path):
    loop, sent, (ours, theirs) = SteppedLoop(), [], os.pipe()
    pipe = OutputPipe(loop, ours, lambda: str(tmp_path / "log"), sent.append)
    for piece in (b"one", b"\ntw", b"o\nthree"):
        os.write(theirs, piece)
        loop.on_event(0)
        loop.advance(0.3)
    assert sent == [b"one\n", b"two\n"]
    loop.advance(0.3)
    assert sent[2:] == [b"three"]
    pipe.close()
    os.close(theirs)
