"""The terminal of a debugger in a worker: what it has printed, and the lines that it is sent.

`shoal debug` takes turns with it through the state API's questions, so it needs no port, and is
behind the token. Nothing is lost if that command ends: another can take over.
"""

from __future__ import annotations

import io
import threading
from collections.abc import Callable

from shoal.wire.stacks import Exchange, Stop, Transcript

_KEPT_CHARS = 1_000_000
_KEPT_ENDED = 16
_LOOK_S = 0.1

terminals: dict[str, Terminal] = {}


class Terminal(io.TextIOBase):
    def __init__(self, stop: Stop, is_cancelled: Callable[[], bool]) -> None:
        self.stop = stop
        self.is_over = False
        self._is_cancelled = is_cancelled
        self._changed = threading.Condition()
        self._text = ""
        self._end = 0  # the offset of the text's end
        self._prompts = 0
        self._is_open = False  # the last prompt has no answer yet
        self._line: str | None = None
        for ended in [key for key, each in list(terminals.items()) if each.is_over][:-_KEPT_ENDED]:
            terminals.pop(ended, None)
        terminals[stop.id] = self

    # For the debugger

    def write(self, text: str) -> int:
        with self._changed:
            plain = text.encode(errors="backslashreplace").decode()
            self._text = (self._text + plain)[-_KEPT_CHARS:]
            self._end += len(plain)
        return len(text)

    def readline(self, _size: int | None = -1) -> str:  # type: ignore[override]
        with self._changed:
            self._prompts += 1
            self._is_open, self._line = True, None
            self._changed.notify_all()
            while self._line is None:
                if self._is_cancelled():
                    raise KeyboardInterrupt
                self._changed.wait(_LOOK_S)
            return f"{self._line}\n"

    def end(self) -> None:
        with self._changed:
            self.is_over, self._is_open = True, False
            self._changed.notify_all()

    # For `shoal debug`

    def exchange(self, turn: Exchange, patience_s: float) -> Transcript:
        """Waits for the next prompt."""
        with self._changed:
            if turn.line is not None and self._is_open and turn.prompt == self._prompts:
                self._is_open, self._line = False, turn.line
                self._changed.notify_all()
            self._changed.wait_for(lambda: self._is_open or self.is_over, patience_s)
            text = self._text[max(len(self._text) - (self._end - turn.offset), 0) :]
            return Transcript(text, self._end, self._prompts * self._is_open, self.is_over)
