"""The agent's part in the state API: it asks its processes, and answers for the node itself."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from msgspec.msgpack import decode, encode

from shoal.node.hosting import Actor
from shoal.wire.gathering import Gatherer
from shoal.wire.host import Link
from shoal.wire.messages import inspection as wire
from shoal.wire.messages.nodes import JobEnded, StopActor
from shoal.wire.routing import handles, routes

if TYPE_CHECKING:
    from shoal.node.agent import Agent
    from shoal.node.application_metrics import ApplicationMetrics
    from shoal.node.usage import Sampler
    from shoal.node.worker_records import Worker
    from shoal.wire.loop import Loop

_FOR_PROCESSES = (wire.RUNNING, wire.TASKS, wire.REFERENCES, wire.EXPLANATION, wire.FAREWELL)
_REMEMBERED_WORKERS = 10_000
_FAREWELL_S = 0.25

Reply = Callable[[wire.Findings], object]


class Inspection:
    def __init__(self, loop: Loop, agent: Agent, log_dir: str) -> None:
        self.application_metrics: ApplicationMetrics | None = None
        self._loop = loop
        self._agent = agent
        self._log_dir = log_dir
        self._gatherer = Gatherer(loop)
        self._ended: deque[tuple[Any, ...]] = deque(maxlen=_REMEMBERED_WORKERS)
        self._on_worker_gone = agent.pool.on_gone
        agent.pool.on_gone = self._remember
        agent.routes.update(routes(self, self._gatherer))
        agent.cluster.head.routes.update(routes(self))

    @cached_property
    def sampler(self) -> Sampler:
        from shoal.node.usage import Sampler

        return Sampler(self._agent.membership.node)

    # Questions

    @handles(wire.Inquire)
    def on_inquire(self, link: Link, inquiry: wire.Inquire) -> None:
        def reply(findings: wire.Findings) -> None:
            self._agent.task_relay.flush()  # what has been shown should outlive this node
            link.send(wire.Found(inquiry.serial, findings))

        question = inquiry.question
        if question.topic in _FOR_PROCESSES:
            self._gatherer.ask(self._agent.local_links(), question, question.patience_s, reply)
        elif question.topic in (wire.SAMPLES, wire.LOG_FILES, wire.LOG_TEXT):
            counts = self._agent.store.stats(), len(self._agent.pool.by_id)
            read = partial(self._read_slowly, question, *counts)
            self._in_thread(read, reply)
        else:
            reply(self._findings(partial(self._read, question)))

    def _findings(self, read: Callable[[], object]) -> wire.Findings:
        try:
            return wire.Findings([(self._loop.own_id, encode(read()))])
        except Exception as error:  # being looked at must not end the node
            return wire.Findings([], [(self._loop.own_id, f"could not answer: {error!a}")])

    def _in_thread(self, read: Callable[[], object], reply: Reply) -> None:
        def run() -> None:
            self._loop.call_from_thread(partial(reply, self._findings(read)))

        try:
            threading.Thread(target=run, name="shoal-inspection", daemon=True).start()
        except RuntimeError as error:
            reply(wire.Findings([], [(self._loop.own_id, f"could not answer: {error}")]))

    def _read(self, question: wire.Question) -> object:
        if question.topic == wire.STORES:
            return self._agent.store.stats()
        if question.topic == wire.PINS:
            return list(self._agent.store.pins())
        if question.topic == wire.WORKERS:
            workers = [*map(self._record, self._agent.pool.by_id.values()), *reversed(self._ended)]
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

    # Workers

    def _record(self, worker: Worker) -> tuple[Any, ...]:
        """The first fields of a `WorkerRecord`."""
        started_at = self._loop.wall_time() - (self._loop.now() - worker.started_at)
        actor_id = worker.tenant.spec.id if isinstance(worker.tenant, Actor) else None
        return worker.id, worker.kind.job_id, worker.process.pid, started_at, actor_id

    def _remember(self, worker: Worker) -> None:
        assert worker.end is not None
        retired = worker.tenant is None and worker.exit_text == "exited with status 0"
        cause, detail = (None, "it was idle.") if retired else worker.end
        self._ended.append((*self._record(worker), self._loop.wall_time(), cause, detail[-1000:]))
        self._on_worker_gone(worker)

    # What processes leave behind

    @handles(JobEnded)
    def on_job_ended(self, link: Link, message: JobEnded) -> None:
        workers = [
            worker
            for worker in self._agent.pool.by_id.values()
            if worker.kind.job_id == message.job_id and not worker.kind.for_actor
        ]
        self._after_farewell(workers, partial(self._agent.on_job_ended, link, message))

    @handles(StopActor)
    def on_stop_actor(self, link: Link, order: StopActor) -> None:
        hosting = self._agent.hosting
        if (actor := hosting.actors.get(order.id)) is None or (worker := actor.worker) is None:
            hosting.on_stop(link, order)
            return

        def stop() -> None:
            if hosting.actors.get(order.id) is actor:  # or it has ended by itself meanwhile
                hosting.on_stop(link, order)

        def ask() -> None:
            self._after_farewell([worker] * self._may_hand_over(worker.process.link), stop)

        self._loop.call_soon(ask)  # once all that the worker has sent is read

    def _may_hand_over(self, link: Link) -> bool:
        metrics = self.application_metrics
        return link in self._agent.task_relay.owners or bool(
            metrics and metrics.has_heard_from(link)
        )

    def _after_farewell(self, workers: list[Worker], end: Callable[[], object]) -> None:
        """They are about to be killed, so they get a moment to hand over."""
        links = [worker.process.link for worker in workers]
        self._gatherer.ask(links, wire.Question(wire.FAREWELL), _FAREWELL_S, lambda _: end())

    @handles(wire.Measured)
    def on_measured(self, link: Link, message: wire.Measured) -> None:
        if self.application_metrics is None:
            from shoal.node.application_metrics import ApplicationMetrics

            self.application_metrics = ApplicationMetrics()
        self.application_metrics.add(link, message.body)
