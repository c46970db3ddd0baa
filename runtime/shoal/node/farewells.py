"""Workers that are about to be killed get a moment to hand over their task history and metrics."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from shoal.node.hosting import Hosting
from shoal.node.worker_records import Worker
from shoal.node.workers import WorkerPool
from shoal.wire.gathering import Gatherer
from shoal.wire.host import Host, Link
from shoal.wire.messages.inspection import FAREWELL, Question
from shoal.wire.messages.nodes import JobEnded, StopActor
from shoal.wire.routing import handles

_FAREWELL_S = 0.25


class Farewells:
    """It takes the orders to end workers before the pool and `Hosting` do, and passes them on."""

    def __init__(
        self,
        host: Host,
        pool: WorkerPool,
        hosting: Hosting,
        gatherer: Gatherer,
        has_reported: Callable[[Link], bool],
    ) -> None:
        self._host = host
        self._pool = pool
        self._hosting = hosting
        self._gatherer = gatherer
        self._has_reported = has_reported

    @handles(JobEnded)
    def on_job_ended(self, _link: Link, message: JobEnded) -> None:
        workers = [
            worker
            for worker in self._pool.by_id.values()
            if worker.kind.job_id == message.job_id and not worker.kind.for_actor
        ]
        self._after_farewell(workers, partial(self._pool.end_job, message.job_id))

    @handles(StopActor)
    def on_stop_actor(self, link: Link, order: StopActor) -> None:
        hosting = self._hosting
        if (actor := hosting.actors.get(order.id)) is None or (worker := actor.worker) is None:
            hosting.on_stop(link, order)
            return

        def stop() -> None:
            if hosting.actors.get(order.id) is actor:  # or it has ended by itself meanwhile
                hosting.on_stop(link, order)

        def ask() -> None:
            self._after_farewell([worker] * self._has_reported(worker.process.link), stop)

        self._host.call_soon(ask)  # once all that the worker has sent is read

    def _after_farewell(self, workers: list[Worker], end: Callable[[], object]) -> None:
        links = [worker.process.link for worker in workers]
        self._gatherer.ask(links, Question(FAREWELL), _FAREWELL_S, lambda _: end())
