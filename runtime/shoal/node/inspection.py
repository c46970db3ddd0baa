"""The agent's part in the state API: it asks its processes, and answers for the node itself."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from msgspec.msgpack import decode, encode

from shoal.model.resources import NodeInfo
from shoal.node.task_relay import TaskRelay
from shoal.node.worker_history import WorkerHistory
from shoal.store.service import StoreService
from shoal.wire.gathering import Gatherer
from shoal.wire.host import Link
from shoal.wire.loop import Loop
from shoal.wire.messages import inspection as wire
from shoal.wire.routing import handles

if TYPE_CHECKING:
    from shoal.node.application_metrics import ApplicationMetrics
    from shoal.node.stacks.answers import Stacks
    from shoal.node.usage import Sampler

_FOR_PROCESSES = (
    wire.RUNNING, wire.TASKS, wire.REFERENCES, wire.EXPLANATION, wire.FAREWELL, wire.UNFINISHED,
    wire.STOPS, wire.DEBUGGER, wire.HOLDINGS,
)  # fmt: skip

Reply = Callable[[wire.Findings], object]


class Inspection:
    def __init__(
        self,
        loop: Loop,
        node: NodeInfo,
        store: StoreService,
        workers: WorkerHistory,
        task_relay: TaskRelay,
        gatherer: Gatherer,
        local_links: Callable[[], list[Link]],
        log_dir: str,
        stacks: Callable[[], Stacks],
        environments: Callable[[], object],
    ) -> None:
        self.application_metrics: ApplicationMetrics | None = None
        self._loop = loop
        self._node = node
        self._store = store
        self._workers = workers
        self._task_relay = task_relay
        self._gatherer = gatherer
        self._local_links = local_links
        self._log_dir = log_dir
        self._stacks = stacks
        self._environments = environments

    @cached_property
    def sampler(self) -> Sampler:
        from shoal.node.usage import Sampler

        return Sampler(self._node)

    # Questions

    @handles(wire.Inquire)
    def on_inquire(self, link: Link, inquiry: wire.Inquire) -> None:
        def reply(findings: wire.Findings) -> None:
            self._task_relay.flush()  # what has been shown should outlive this node
            link.send(wire.Found(inquiry.serial, findings))

        question = inquiry.question
        if question.topic in _FOR_PROCESSES:
            self._gatherer.ask(self._local_links(), question, question.patience_s, reply)
        elif question.topic in (wire.STACKS, wire.PROFILE):
            try:
                self._stacks().answer(question, lambda read: self._in_thread(read, reply))
            except Exception as error:
                reply(wire.unanswered(self._loop.own_id, error))
        elif question.topic in (wire.SAMPLES, wire.LOG_FILES, wire.LOG_TEXT):
            counts = self._store.stats(), self._workers.count_living()
            read = partial(self._read_slowly, question, *counts)
            self._in_thread(read, reply)
        else:
            reply(self._findings(partial(self._read, question)))

    def _findings(self, read: Callable[[], object]) -> wire.Findings:
        try:
            return wire.Findings([(self._loop.own_id, encode(read()))])
        except Exception as error:  # being looked at must not end the node
            return wire.unanswered(self._loop.own_id, error)

    def _in_thread(self, read: Callable[[], object], reply: Reply) -> None:
        def run() -> None:
            self._loop.call_from_thread(partial(reply, self._findings(read)))

        try:
            threading.Thread(target=run, name="shoal-inspection", daemon=True).start()
        except RuntimeError as error:
            reply(wire.unanswered(self._loop.own_id, error))

    def _read(self, question: wire.Question) -> object:
        if question.topic == wire.STORES:
            return self._store.stats()
        if question.topic == wire.ENVIRONMENTS:
            return self._environments()
        if question.topic == wire.PINS:
            return list(self._store.pins())
        if question.topic == wire.WORKERS:
            workers = self._workers.records()
            wanted = set(question.only or ())
            if question.only is None or self._loop.own_id in wanted:
                return workers
            return [each for each in workers if each[0] in wanted]
        raise ValueError(f"unknown topic {question.topic}")

    def _read_slowly(self, question: wire.Question, store: Any, workers: int) -> object:
        """Off the loop: a disk or a GPU's driver may take its time."""
        from shoal.node import log_files
        from shoal.wire.reports import LogRequest, Sample

        if question.topic == wire.SAMPLES:
            return Sample(self.sampler.sample(), store, workers)
        if question.topic == wire.LOG_FILES:
            return log_files.names_in(self._log_dir)
        return log_files.read(self._log_dir, decode(question.body, type=LogRequest))

    # What applications measure

    @handles(wire.Measured)
    def on_measured(self, link: Link, message: wire.Measured) -> None:
        if self.application_metrics is None:
            from shoal.node.application_metrics import ApplicationMetrics

            self.application_metrics = ApplicationMetrics()
        self.application_metrics.add(link, message.body)

    def has_metrics_from(self, link: Link) -> bool:
        metrics = self.application_metrics
        return metrics is not None and metrics.has_heard_from(link)
