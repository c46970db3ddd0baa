from shoal.wire.credentials import Credentials
from shoal.wire.loop import Loop
from shoal.worker.leader_followers import LeaderFollowers

HOUR_S = 3600.0


def test_only_a_quiet_time_earns_a_long_sleep():
    """A signal that comes just before a sleep does not end it, and signals follow replies."""
    loop = Loop(b"", Credentials("unused"), print)
    poll, sleeps = loop.poll, []

    def note(sleep_s, most):
        if sleep_s:
            sleeps.append(sleep_s)
            if len(sleeps) == 2:
                loop.wake()
        return poll(0, most)

    loop.poll = note
    try:
        LeaderFollowers(loop).wait(lambda: len(sleeps) == 4, None, HOUR_S)
    finally:
        loop.close()
    assert [each > 1 for each in sleeps] == [False, True, False, True]
