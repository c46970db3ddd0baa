"""Makes what a pod wrote fit for a status."""

from __future__ import annotations

import re
from collections.abc import Callable

from shoal_operator.plan.job_output import OUTPUT_BYTES

TAIL_BYTES = 2 * OUTPUT_BYTES  # cleaning makes it shorter
_CUT_MARGIN_CHARS = 1024

_COLOURS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# Terminals would obey these, and `kubectl get -o yaml` fails on some.
_UNPRINTABLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", _COLOURS.sub("", text))


class OutputTail:
    """The end of one submission's output, as far as it has been read."""

    def __init__(self) -> None:
        self.offset = 0
        self.text: str | None = None
        self._data = b""

    def add(self, offset: int, data: bytes) -> None:
        before = self._data if offset == self.offset else b""
        self._data, self.offset = (before + data)[-TAIL_BYTES:], offset + len(data)

    def finish_reading(self, scrub: Callable[[str], str]) -> None:
        text = scrub(self._data.decode(errors="replace"))
        # What follows a cut may be the rest of a token, which `scrub` cannot recognise.
        margin = min(_CUT_MARGIN_CHARS, len(text) // 2) if self.offset > len(self._data) else 0
        self.text = text[margin:]
