"""Whether the arena may take new pages. A page counts against the node only once it is written."""

from __future__ import annotations

import time
from collections.abc import Callable

_READING_KEPT_S = 0.02


class Growth:
    def __init__(self, spare_bytes: Callable[[], int], written_bytes: Callable[[], int]) -> None:
        self._spare_bytes = spare_bytes
        self._written_bytes = written_bytes
        self.is_refused = False
        self._ceiling_bytes = 0
        self._read_at = float("-inf")

    def allows(self, more_bytes: int, granted_bytes: int) -> bool:
        """What has been granted and is still to be written is as good as used."""
        if (now := time.monotonic()) - self._read_at > _READING_KEPT_S:
            self._ceiling_bytes = self._written_bytes() + self._spare_bytes()
            self._read_at = now
        self.is_refused = granted_bytes + more_bytes > self._ceiling_bytes
        return not self.is_refused
