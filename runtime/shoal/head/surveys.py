"""Passing the state API's questions on to the nodes, and adding what the head knows."""

from __future__ import annotations

from collections import Counter
from functools import cached_property, partial
from typing import TYPE_CHECKING

from msgspec.msgpack import decode, encode
from msgspec.structs import replace

from shoal.head.actors import Actors
from shoal.head.groups import Groups
from shoal.head.jobs import Jobs
from shoal.head.last_logs import LastLogs
from shoal.head.nodes import Nodes
from shoal.model.ids import NodeId, ProcessId, node_of
from shoal.wire.gathering import CUT_SHORT, Gatherer, Scan, Slices
from shoal.wire.host import HEAD_ID, Host, Link
from shoal.wire.messages.head import DEAD, ActorRow, Answer
from shoal.wire.messages.inspection import CENSUS, TASKS, Findings, Question, Survey, TaskNews
from shoal.wire.routing import handles

if TYPE_CHECKING:
    from shoal.head.task_archive import TaskArchive

_AGENT_GRACE_S = 1.0


class Surveys:
    def __init__(
        self,
        host: Host,
        nodes: Nodes,
        jobs: Jobs,
        actors: Actors,
        groups: Groups,
        last_logs: LastLogs,
        task_history_size: int,
    ) -> None:
        self.gatherer = Gatherer(host)
        self._host = host
        self._nodes = nodes
        self._jobs = jobs
        self._actors = actors
        self._groups = groups
        self._last_logs = last_logs
        self._task_history_size = task_history_size
        self._archive_in_use = False

    @cached_property
    def _archive(self) -> TaskArchive:
        """Not loaded while the head starts."""
        from shoal.head.task_archive import TaskArchive

        self._archive_in_use = True
        return TaskArchive(self._host, self._task_history_size)

    @handles(TaskNews)
    def on_task_news(self, _link: Link, news: TaskNews) -> None:
        self._archive.add(news)

    def keep_only(self, node_id: NodeId, living: list[ProcessId]) -> None:
        """The node's other processes have ended, whether or not it has said so."""
        if self._archive_in_use:
            self._archive.keep_only(node_id, set(living))

    def on_actor_forgotten(self, row: ActorRow) -> None:
        from shoal.wire.task_reports import constructor_record, kind_of_record

        self._archive.count_forgotten(kind_of_record(constructor_record(row)))

    @handles(Survey)
    def on_survey(self, link: Link, request: Survey) -> None:
        question, nodes = request.question, self._nodes.alive
        if question.topic == CENSUS:
            link.send(Answer(request.request_id, encode(Findings([(HEAD_ID, self._census())]))))
            return
        question = self._with_heirs(question)
        wanted = nodes if question.only is None else set(map(node_of, question.only))
        away = [each for each, node in nodes.items() if node.link is None and each in wanted]
        links = [node.link for node in nodes.values() if node.link is not None]
        wait_s = question.patience_s + _AGENT_GRACE_S
        self.gatherer.ask(links, question, wait_s, partial(self._finish, link, request, away))

    def _with_heirs(self, question: Question) -> Question:
        """An owner that has moved is asked in its heir."""
        if not (rows := self._actors.heirs.rows):
            return question
        only, hints = question.only, dict(question.hints)
        if only is not None:
            only = [*only, *(rows[each].heir for each in only if each in rows)]
        for owner in question.hints.keys() & rows.keys():  # each is a list
            before = decode(hints.get(heir := rows[owner].heir) or encode([]))
            hints[heir] = encode(before + decode(hints.pop(owner)))
        return replace(question, only=only, hints=hints)

    def _finish(self, link: Link, request: Survey, away: list[bytes], findings: Findings) -> None:
        alive = self._nodes.alive
        findings.gaps += [(each, "is not connected to the head") for each in away if each in alive]

        def done(_: None, cut_short: bool) -> None:
            findings.gaps += [(HEAD_ID, CUT_SHORT)] * cut_short
            link.send(Answer(request.request_id, encode(findings)))

        def failed(error: Exception) -> None:
            link.send(Answer(request.request_id, b"", f"The question is malformed: {error!a}"))

        work = self._add_archive(request.question, findings)
        Scan(self._host, work, request.question.patience_s, done, failed)

    def _add_archive(self, question: Question, findings: Findings) -> Slices[None]:
        """For dead nodes, and for owners that have not answered: they have ended, or are away."""
        if question.topic != TASKS:
            findings.reports += self._last_logs.reports(question)
            return
        from shoal.wire.task_search import TaskSelection

        answered, only = {who for who, _ in findings.reports}, question.only

        def wanted(owner: ProcessId) -> bool:
            return owner not in answered and (only is None or owner in only)

        reports = yield from self._archive.select(decode(question.body, type=TaskSelection), wanted)
        findings.reports += [(HEAD_ID, encode(report)) for report in reports]

    def _census(self) -> bytes:
        from shoal.wire.reports import Census

        actors = Counter((row.state, row.spec.class_name) for row in self._actors.rows.values())
        ended: Counter[tuple[str, str]] = Counter()
        for kind, count in self._archive.totals(lambda _: True):
            if kind.type == "ACTOR_CREATION_TASK":  # of an actor that has no row any more
                actors[DEAD, kind.name.removesuffix(".__init__")] += count
            elif kind.state in ("FINISHED", "FAILED"):
                ended[kind.state, kind.name] += count
        return encode(
            Census(
                [(*key, count) for key, count in actors.items()],
                dict(Counter(row.state for row in self._groups.rows.values())),
                len(self._jobs.running()),
                len(self._nodes.alive),
                [(*key, count) for key, count in ended.items()],
            )
        )
