import itertools

from manual_clock import ManualClock
from shoal.model import ids
from shoal.wire.gathering import SILENT, Gatherer, Scan
from shoal.wire.messages.inspection import Findings, Found, Question


class Peer:
    def __init__(self):
        self.peer, self.closed, self.sent = ids.new_node_id("127.0.0.1", 1), False, []
        self.send = self.sent.append


def test_a_silent_peer_leaves_a_gap_and_one_that_has_ended_does_not():
    clock, results = ManualClock(), []
    gatherer = Gatherer(clock)
    prompt, silent, ended = links = [Peer() for _ in range(3)]
    gatherer.ask(links, Question("topic"), 1.0, results.append)
    answer = Found(prompt.sent[0].serial, Findings([(prompt.peer, b"news")]))
    gatherer.on_found(prompt, answer)
    ended.closed = True
    clock.run()
    gatherer.on_found(silent, answer)
    assert results == [Findings([(prompt.peer, b"news")], [(silent.peer, SILENT)])]
    assert 1.0 <= clock.time < 1.1


def test_each_node_is_sent_only_what_concerns_its_processes():
    first, second, skipped, unasked = links = [Peer() for _ in range(4)]
    a, b, c = (ids.new_process_id(link.peer, 2) for link in links[:3])
    question = Question("topic", only=[a, b, c], skip=[b, skipped.peer], hints={a: b"1", b: b"2"})
    Gatherer(ManualClock()).ask(links, question, 1.0, print)
    assert first.sent[0].question == Question("topic", only=[a], hints={a: b"1"})
    assert second.sent[0].question == Question("topic", only=[b], skip=[b], hints={b: b"2"})
    assert skipped.sent == unasked.sent == []


def test_an_endless_scan_is_cut_short_with_what_it_has():
    def count():
        for slices in itertools.count():
            if (yield):
                return slices

    clock, results = ManualClock(), []
    Scan(clock, count(), 0.1, lambda *result: results.append(result), results.append)
    assert results == []
    clock.run()
    ((slices, cut_short),) = results
    assert cut_short
    assert slices > 10


def test_a_scan_that_raises_does_not_end_its_process():
    clock, errors = ManualClock(), []
    Scan(clock, (None if number else 1 / 0 for number in (1, 0)), 1.0, print, errors.append)
    clock.run()
    assert [type(error) for error in errors] == [ZeroDivisionError]
