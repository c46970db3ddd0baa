"""The ends of logs, kept away from the node that wrote them: by the head, or in a history."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shoal.model.settings import KIB, MIB

if TYPE_CHECKING:
    from shoal.wire.reports import LogRequest, LogText

FILE_BYTES = 16 * KIB
NODE_BYTES = 512 * KIB
CUT_NOTE = b"[Shoal has kept only the end of this log.]\n"

_LEAST_BYTES = 2 * KIB
_OVERHEAD_BYTES = 256  # of each file, so that their number is bounded too
_CHUNK_BYTES = MIB


class LogEnds:
    """When room is short, the files that have been quiet longest are cut down, and then dropped."""

    def __init__(self) -> None:
        # Where the kept part begins in all that was written, and that part. The quietest first.
        self.files: dict[str, tuple[int, bytes]] = {}
        self.size_bytes = 0

    def add(self, name: str, start: int, data: bytes) -> None:
        """What does not go on from the kept part takes its place."""
        kept_start, kept = self._take(name)
        if start == kept_start + len(kept):
            start, data = kept_start, kept + data
        self._put(name, start, data, FILE_BYTES)

    def trim(self, most_bytes: int) -> None:
        if self.size_bytes <= most_bytes:
            return
        for name, (start, data) in list(self.files.items()):
            if self.size_bytes > most_bytes:
                self.size_bytes -= len(data) + _OVERHEAD_BYTES
                self._put(name, start, data, _LEAST_BYTES)
        while self.size_bytes > most_bytes:
            self._take(next(iter(self.files)))

    def _take(self, name: str) -> tuple[int, bytes]:
        if name in self.files:
            self.size_bytes -= len(self.files[name][1]) + _OVERHEAD_BYTES
        return self.files.pop(name, (0, b""))

    def _put(self, name: str, start: int, data: bytes, most_bytes: int) -> None:
        kept = data[-most_bytes:]
        self.files[name] = start + len(data) - len(kept), kept
        self.size_bytes += len(kept) + _OVERHEAD_BYTES


def read_kept(kept: tuple[int, bytes] | None, request: LogRequest) -> LogText:
    """As the node would have answered, from the part of the log that begins at `kept[0]`."""
    from shoal.wire.reports import LogText

    if kept is None:
        return LogText(offset=request.offset, inode=request.inode, exists=False)
    start, data = kept
    at, lacks = request.offset - start, request.offset < start
    if request.tail >= 0:
        before, *lines = data.removesuffix(b"\n").rsplit(b"\n", request.tail)
        at, lacks = (len(before) + 1, False) if len(lines) == request.tail else (0, start > 0)
    if lacks:
        at = data.find(b"\n", 0, len(data) - 1) + 1  # the first line may have lost its beginning
    at = min(at, len(data))
    chunk = data[at : at + _CHUNK_BYTES]
    end = at + len(chunk)
    return LogText(CUT_NOTE * lacks + chunk, start + end, request.inode, end == len(data))
