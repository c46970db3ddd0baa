"""The last lines of each node's logs, with which the head answers for a node that has gone.

Those of living nodes are only in memory, since their agents send them again to a new head. They go
into the journal with the node's death.
"""

from __future__ import annotations

from msgspec import Struct
from msgspec.msgpack import decode, encode

from shoal.head.journal import Journal
from shoal.head.nodes import Nodes
from shoal.model import ids
from shoal.model.ids import NodeId, ProcessId
from shoal.model.settings import MIB
from shoal.wire.host import Link
from shoal.wire.kept_logs import NODE_BYTES, LogEnds, read_kept
from shoal.wire.messages.inspection import LOG_FILES, LOG_TEXT, WORKERS, Question
from shoal.wire.messages.leases import Cause
from shoal.wire.messages.logs import Author, LogNews
from shoal.wire.routing import handles

_LIVING_BYTES = 64 * MIB
_SHARED_ANEW = 16  # after this many more nodes
_DEAD_BYTES = 32 * MIB
_INDEX, _TEXTS = "last-logs", "last-log-texts"

_Files = dict[str, tuple[int, bytes]]


class _Left(Struct):
    """What a dead node has left. The texts are read from the journal when they are asked for."""

    ended_at: float
    size_bytes: int
    names: list[str]
    authors: list[Author]


class LastLogs:
    def __init__(self, journal: Journal, nodes: Nodes) -> None:
        self._journal = journal
        self._nodes = nodes
        self._living: dict[NodeId, tuple[LogEnds, dict[ProcessId, Author]]] = {}
        self._shared_among = 0
        left: dict[NodeId, _Left] = journal.load(_INDEX, _Left)
        self._dead = dict(sorted(left.items(), key=lambda item: item[1].ended_at))
        self._dead_bytes = sum(each.size_bytes for each in left.values())

    @handles(LogNews)
    def on_news(self, link: Link, news: LogNews) -> None:
        if not self._nodes.is_current(link):
            return
        ends, authors = self._living.setdefault(link.peer, (LogEnds(), {}))
        for piece in news.pieces:
            ends.add(*piece)
        authors.update((each[0], each) for each in news.authors)
        ends.trim(share_bytes := min(NODE_BYTES, _LIVING_BYTES // len(self._living)))
        self._shared_among = min(self._shared_among, len(self._living))
        if len(self._living) >= self._shared_among + _SHARED_ANEW:  # or quiet nodes keep more
            self._shared_among = len(self._living)
            for others, _ in self._living.values():
                others.trim(share_bytes)
        if len(authors) > 2 * len(ends.files):
            stems = {name.partition(".")[0] for name in ends.files}
            for worker_id, job_id, pid, *_ in list(authors.values()):
                if ids.log_stem(job_id, pid) not in stems:
                    del authors[worker_id]

    def on_node_died(self, node_id: NodeId) -> None:
        if node_id not in self._living:
            return
        ends, authors = self._living.pop(node_id)
        ended_at = self._nodes.dead[node_id].ended_at
        left = _Left(ended_at, ends.size_bytes, sorted(ends.files), list(authors.values()))
        if self._journal.room_bytes(False) > left.size_bytes:  # they displace nothing
            self._journal.put(_TEXTS, node_id, ends.files)
            self._journal.put(_INDEX, node_id, left)
            self._dead[node_id] = left
            self._dead_bytes += left.size_bytes
        while self._dead:
            oldest = next(iter(self._dead))
            if self._dead_bytes <= _DEAD_BYTES and oldest in self._nodes.dead:
                break
            self._dead_bytes -= self._dead.pop(oldest).size_bytes
            self._journal.put(_INDEX, oldest, None)
            self._journal.put(_TEXTS, oldest, None)

    def reports(self, question: Question) -> list[tuple[bytes, bytes]]:
        """On behalf of the dead nodes that the question is for."""
        if question.topic == WORKERS:
            return self._workers(question.only)
        gone = [each for each in question.only or () if each in self._nodes.dead]
        if question.topic not in (LOG_FILES, LOG_TEXT) or not gone:
            return []
        if question.topic == LOG_FILES:
            return [(n, encode(self._dead[n].names if n in self._dead else [])) for n in gone]
        from shoal.wire.reports import LogRequest

        request = decode(question.body, type=LogRequest)
        return [(n, encode(read_kept(self._files(n).get(request.name), request))) for n in gone]

    def _files(self, node_id: NodeId) -> _Files:
        return self._journal.get(_TEXTS, node_id, _Files) if node_id in self._dead else {}

    def _workers(self, only: list[bytes] | None) -> list[tuple[bytes, bytes]]:
        """Only those whose lines are kept, and each as if it had lasted as long as its node."""
        wanted, reports = set(only or ()), []
        for node_id in self._dead if only is None else set(map(ids.node_of, only)):
            if (left := self._dead.get(node_id)) is not None:
                records = [
                    (*each, left.ended_at, Cause.NODE_DIED, "its node has gone.")
                    for each in left.authors
                    if only is None or node_id in wanted or each[0] in wanted
                ]
                reports.append((node_id, encode(records)))
        return reports
