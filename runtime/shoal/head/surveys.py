"""Passing the state API's questions on to the nodes, and keeping the tasks of ended processes."""

from __future__ import annotations

from collections import Counter, deque
from functools import partial
from typing import TYPE_CHECKING

from msgspec.msgpack import decode, encode

from shoal.model.ids import node_of
from shoal.model.settings import MIB
from shoal.wire.gathering import CUT_SHORT, Gatherer, Scan, Slices
from shoal.wire.host import HEAD_ID, Link
from shoal.wire.messages.head import Answer
from shoal.wire.messages.inspection import CENSUS, TASKS, Findings, HandOver, Question, Survey
from shoal.wire.routing import handles

if TYPE_CHECKING:
    from shoal.head.head import Head

_AGENT_GRACE_S = 1.0
_KEPT_ATTEMPTS = 100_000
_KEPT_BYTES = 32 * MIB


class Surveys:
    def __init__(self, head: Head) -> None:
        self.gatherer = Gatherer(head.host)
        self._head = head
        self._archive: deque[HandOver] = deque()
        self._attempts = 0
        self._size_bytes = 0

    @handles(HandOver)
    def on_hand_over(self, _link: Link, message: HandOver) -> None:
        self._archive.append(message)
        self._attempts += message.count
        self._size_bytes += len(message.body)
        while self._attempts > _KEPT_ATTEMPTS or self._size_bytes > _KEPT_BYTES:
            oldest = self._archive.popleft()
            self._attempts -= oldest.count
            self._size_bytes -= len(oldest.body)

    @handles(Survey)
    def on_survey(self, link: Link, request: Survey) -> None:
        question, nodes = request.question, self._head.nodes.alive
        if question.topic == CENSUS:
            link.send(Answer(request.request_id, encode(Findings([(HEAD_ID, self._census())]))))
            return
        wanted = nodes if question.only is None else set(map(node_of, question.only))
        away = [each for each, node in nodes.items() if node.link is None and each in wanted]
        links = [node.link for node in nodes.values() if node.link is not None]
        wait_s = question.patience_s + _AGENT_GRACE_S
        self.gatherer.ask(links, question, wait_s, partial(self._finish, link, request, away))

    def _finish(self, link: Link, request: Survey, away: list[bytes], findings: Findings) -> None:
        alive = self._head.nodes.alive
        findings.gaps += [(each, "is not connected to the head") for each in away if each in alive]

        def done(_: None, cut_short: bool) -> None:
            findings.gaps += [(HEAD_ID, CUT_SHORT)] * cut_short
            link.send(Answer(request.request_id, encode(findings)))

        def failed(error: Exception) -> None:
            link.send(Answer(request.request_id, b"", f"The question is malformed: {error!a}"))

        work = self._add_archive(request.question, findings)
        Scan(self._head.host, work, request.question.patience_s, done, failed)

    def _add_archive(self, question: Question, findings: Findings) -> Slices[None]:
        """After the nodes have answered, so that what was handed over meanwhile is here."""
        if question.topic != TASKS or not self._archive:
            return
        from shoal.wire.reports import Selection
        from shoal.wire.task_reports import decode_report, select

        selection = decode(question.body, type=Selection)
        effort = 0
        for part in list(reversed(self._archive)):
            if question.only is not None and part.process_id not in question.only:
                continue
            if (effort := effort + part.count + 20) > 1000:
                effort = 0
                if (yield):
                    return
            report = yield from select(decode_report(part.body).records(), selection)
            if report.rows or report.counts:
                findings.reports.append((part.process_id, encode(report)))
            selection.limit -= len(report.rows)
            if selection.limit < 0:
                return

    def _census(self) -> bytes:
        from shoal.wire.reports import Census

        head = self._head
        actors = Counter((row.state, row.spec.class_name) for row in head.actors.rows.values())
        return encode(
            Census(
                [(*key, count) for key, count in actors.items()],
                dict(Counter(row.state for row in head.groups.rows.values())),
                len(head.jobs.running()),
                len(head.nodes.alive),
            )
        )
