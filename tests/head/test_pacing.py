from types import SimpleNamespace

from manual_clock import ManualClock
from shoal.head.pacing import AT_ONCE, LONGEST_TURN_S, Pacing


def test_the_next_answer_waits_until_a_peer_has_taken_its_own_or_is_too_slow():
    clock, served = ManualClock(), []
    pacing = Pacing(clock)
    links = [SimpleNamespace(closed=False, backlog_bytes=1) for _ in range(AT_ONCE + 3)]
    for link in links:
        pacing.add(link, served.append)
    clock.advance(2 * LONGEST_TURN_S)
    assert len(served) == AT_ONCE  # they are still being read

    for sent in served:
        sent()
    links[0].backlog_bytes = 0
    clock.advance(LONGEST_TURN_S / 2)
    assert len(served) == AT_ONCE + 1

    links[-1].closed = True
    clock.advance(LONGEST_TURN_S)
    assert len(served) == AT_ONCE + 2 and not clock.timers
