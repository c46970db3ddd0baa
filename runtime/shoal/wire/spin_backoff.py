"""Whether it is worth spinning for what is about to arrive."""

# Giving way for longer than this means that another process wanted the core.
SLOW_TURN_S = 0.0005


class SpinBackoff:
    """On a busy machine, giving way costs a whole time slice, while a sleeper is woken at once.

    So spinning stops for a while after a slow turn, and for longer if the next is slow too.
    """

    def __init__(self, shortest_pause_s: float, longest_pause_s: float, soon_s: float) -> None:
        self.until = 0.0
        self._pause_s = self._shortest_pause_s = shortest_pause_s
        self._longest_pause_s = longest_pause_s
        self._soon_s = soon_s

    def note(self, now: float) -> None:
        if now - self.until < self._soon_s:
            self._pause_s = min(4 * self._pause_s, self._longest_pause_s)
        else:
            self._pause_s = self._shortest_pause_s
        self.until = now + self._pause_s
