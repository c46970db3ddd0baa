"""Whether it is worth spinning for what is about to arrive."""

_SHORTEST_PAUSE_S = 0.005
_LONGEST_PAUSE_S = 0.5
_SOON_S = 0.02
# Giving way for longer than this means that another process wanted the core.
SLOW_TURN_S = 0.0005


class Crowding:
    """On a busy machine, giving way costs a whole time slice, while a sleeper is woken at once.

    So spinning stops for a while after a slow turn, and for longer if the next is slow too.
    """

    def __init__(self) -> None:
        self.until = 0.0
        self._pause_s = _SHORTEST_PAUSE_S

    def note(self, now: float) -> None:
        again = now - self.until < _SOON_S
        self._pause_s = min(4 * self._pause_s, _LONGEST_PAUSE_S) if again else _SHORTEST_PAUSE_S
        self.until = now + self._pause_s
