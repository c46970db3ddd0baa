"""The node's worker processes: starting, reusing and ending them."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable
from functools import partial
from typing import Any

from shoal.environments.setup_hook import HOOK
from shoal.model.ids import ProcessId
from shoal.model.resources import CPU, UNIT, Demand
from shoal.model.settings import ACTOR_EXIT_GRACE_S, WORKER_EXIT_GRACE_S
from shoal.model.specs import JobSpec, Scope
from shoal.node.hardware import thread_variables
from shoal.node.spawning import Spawner
from shoal.node.vacating import Vacating
from shoal.node.worker_records import Failure, Kind, Worker
from shoal.node.worker_starts import WorkerStarts
from shoal.wire.host import Host, Link, Receiver
from shoal.wire.messages.hand_over import Bequeathing, HandOverNow
from shoal.wire.messages.leases import Cause
from shoal.wire.messages.processes import (
    HookEnded,
    Membership,
    Retire,
    Staying,
    TidyingUp,
    WorkerReady,
)
from shoal.wire.routing import handles

_REMEMBERED_DEATHS = 10_000
_START_ATTEMPTS = 3
_NOT_RETRIED = (Cause.RUNTIME_ENV, Cause.CONSTRUCTOR)
_START_TIMEOUT_S = 120.0
_LAST_WORDS_S = 0.2
_LONGEST_PROBE_PAUSE_S = 8.0
_HASTY_HAND_OVER_S = 1.5
_HEIR_WAIT_S = 2.0  # for the estate that it has been promised
_PLANNED = (Cause.DRAINED, Cause.EXITED, Cause.UNREFERENCED)
_JOB_ENDED = "its job ended."


OnWorker = Callable[[Worker | Failure], object]


class _Stock:
    def __init__(self) -> None:
        self.idle: list[Worker] = []
        self.waiting: deque[OnWorker] = deque()
        self.starting = 0
        self.failed_starts = 0
        self.detached = False  # asked for by work that may outlive its job


class WorkerPool:
    def __init__(
        self,
        host: Host,
        membership: Membership,
        spawner: Spawner,
        receiver: Receiver,
        notify: Callable[[ProcessId, str], object],
    ) -> None:
        self.by_link: dict[Link, Worker] = {}
        self.by_id: dict[ProcessId, Worker] = {}
        self.deaths: OrderedDict[ProcessId, Failure] = OrderedDict()
        self.on_ready: Callable[[Worker], object] = lambda _: None
        self.on_gone: Callable[[Worker], object] = lambda _: None
        self.memory_refusal: Callable[[], str] = str  # why no worker may start, if none may
        self.idle_limit = -(-membership.node.total.amounts.get(CPU, 0) // UNIT)
        self.is_draining = False
        self.is_out_of_time = False  # the drain's deadline has come
        self._host = host
        self._membership = membership
        self._starts = WorkerStarts(
            host,
            membership,
            spawner,
            receiver,
            lambda: self.memory_refusal(),
            self._on_spawned,
            self._on_exit,
        )
        self._spawner = spawner
        self._notify = notify
        self._vacating = Vacating()
        self._closed_because = ""
        self._idle_s = membership.settings.idle_worker_killing_time_threshold_ms / 1000
        self._stocks: dict[Kind, _Stock] = {}
        self._idle: dict[Worker, None] = {}  # oldest first, spent ones included
        self._ended_jobs: OrderedDict[ProcessId, None] = OrderedDict()
        self._reaping = False

    def acquire(
        self,
        job: JobSpec,
        scope: Scope,
        demand: Demand,
        gpus: tuple[int, ...],
        for_actor: bool,
        on_worker: OnWorker,
    ) -> None:
        variables = tuple(thread_variables(demand).items())
        env, edition = scope.runtime_env, scope.edition
        kind = Kind(job.id, env, edition, gpus, variables, for_actor, scope.preload)
        if gpus:
            self._vacating.after(gpus, partial(self._acquire, kind, job, scope, on_worker))
        else:
            self._acquire(kind, job, scope, on_worker)

    def _acquire(self, kind: Kind, job: JobSpec, scope: Scope, on_worker: OnWorker) -> None:
        if self._closed_because:
            return
        stock = self._stocks.get(kind) or self._stocks.setdefault(kind, _Stock())
        if stock.idle:
            del self._idle[worker := stock.idle.pop()]
            on_worker(worker)
            return
        stock.detached |= scope.detached
        stock.waiting.append(on_worker)
        self._replenish(kind, job)

    def release(self, worker: Worker) -> None:
        worker.tenant, worker.needed = None, True
        self._shelve(worker)

    def kill(self, worker: Worker, cause: Cause, detail: str) -> None:
        self._note_leaving(worker)
        worker.end = worker.end or Failure(cause, detail)
        worker.process.kill()

    def cut_short(self, worker: Worker, cause: Cause, detail: str) -> None:
        """As `kill`, after a moment in which it hands over what others need."""
        self._note_leaving(worker)
        worker.end = worker.end or Failure(cause, detail)
        worker.process.link.send(HandOverNow())
        self.set_deadline(worker, None)
        self._host.call_later(_HASTY_HAND_OVER_S, partial(self._kill_if_there, worker))

    def _kill_if_there(self, worker: Worker) -> None:
        if not (worker.hung_up or worker.exit_text):
            worker.overstayed = True
            worker.process.kill()

    def set_deadline(self, worker: Worker, grace_s: float | None) -> None:
        """It is killed if it is still here by then. This replaces an earlier one."""
        if worker.deadline is not None:
            worker.deadline.cancel()
        worker.deadline = None
        if grace_s is not None:
            worker.deadline = self._host.call_later(
                grace_s, partial(self._cut_off, worker, grace_s)
            )

    def _cut_off(self, worker: Worker, grace_s: float) -> None:
        if not (worker.hung_up or worker.exit_text):
            what = "exit hooks and destructors" if worker.exiting else "code"
            detail = f"was killed as it ended: its {what} did not finish in {grace_s:.0f} s."
            label, pid = worker.process.label, worker.process.pid
            self._notify(worker.kind.job_id, f"The worker of {label} (pid {pid}) {detail}")
            by_plan = worker.end.cause in _PLANNED if worker.end else worker.spent
            end = self.cut_short if by_plan else self.kill
            end(worker, Cause.CRASH, f"{self._name(worker)} {detail}")

    def close(self, detail: str) -> None:
        """No work gets a worker any more. Idle ones end, and no end is passed on."""
        self._closed_because = detail
        for worker in list(self.by_id.values()):
            if worker.bequeaths:
                self.kill(worker, Cause.KILLED, detail)
            elif worker.tenant is None:
                self._dismiss(worker, detail)

    def drain(self) -> None:
        """Every worker ends as soon as it has no tenant. Call it until they all have."""
        if not self.is_draining:
            self.is_draining, self.idle_limit = True, 0
            for worker in [worker for worker in self._idle if worker.is_heir]:
                self._retire(worker)
        for worker in list(self.by_id.values()):
            if worker.tenant is None and not worker.spent:
                self.spend(worker)

    def spare(self, heir: Worker) -> None:
        heir.probe_at = max(heir.probe_at, self._host.now() + _HEIR_WAIT_S)

    def _dismiss(self, worker: Worker, detail: str) -> None:
        """An idle worker tidies up and exits, whatever depends on it."""
        if worker.end is None and not worker.exiting:
            self._note_leaving(worker)
            worker.end = Failure(Cause.KILLED, detail)
            worker.process.link.send(Retire(forced=True))
            self.set_deadline(worker, WORKER_EXIT_GRACE_S)

    def _note_leaving(self, worker: Worker) -> None:
        self._unshelve(worker)
        if not (worker.dead or worker.kind.for_actor):
            self._vacating.begin(worker, worker.kind.gpus)

    def spend(self, worker: Worker) -> None:
        """It takes no more work, and ends as soon as it is idle."""
        worker.spent = worker.started  # until then, work is waiting for it
        if worker in self._idle:
            self._unshelve(worker)
            self._shelve(worker)

    def end_job(self, job_id: ProcessId) -> None:
        """Its busy workers end with whoever uses them. A detached actor may go on using some."""
        self._spawner.end_job(job_id)
        self._ended_jobs[job_id] = None
        if len(self._ended_jobs) > _REMEMBERED_DEATHS:
            self._ended_jobs.popitem(last=False)
        for worker in [worker for worker in self._idle if worker.kind.job_id == job_id]:
            if worker.detached:
                self.spend(worker)
            else:
                self._dismiss(worker, _JOB_ENDED)
        for worker in list(self.by_id.values()):
            self._end_hook_of_ended_job(worker)
            if worker.bequeaths and worker.kind.job_id == job_id and not worker.detached:
                self.cut_short(worker, Cause.KILLED, _JOB_ENDED)

    # Starting

    def _replenish(self, kind: Kind, job: JobSpec) -> None:
        stock = self._stocks[kind]
        if stock.starting < len(stock.waiting):
            stock.starting += 1
            self._starts.begin(kind, job, partial(self._start_failed, kind, job))

    def _on_spawned(self, worker: Worker) -> None:
        self.by_link[link := worker.process.link] = worker
        self._host.call_later(_START_TIMEOUT_S, partial(self._end_if_not_ready, link))

    def _end_if_not_ready(self, link: Link) -> None:
        if (worker := self.by_link.get(link)) is not None and not worker.id:
            self.kill(worker, Cause.CRASH, f"it did not start in {_START_TIMEOUT_S:.0f} s.")

    def _start_failed(self, kind: Kind, job: JobSpec, why: Failure) -> None:
        stock = self._stocks[kind]
        stock.starting -= 1
        stock.failed_starts += 1
        is_final = why.cause in _NOT_RETRIED or stock.failed_starts >= _START_ATTEMPTS
        if stock.waiting and is_final:
            stock.waiting.popleft()(why)
        if kind in self._stocks:
            self._replenish(kind, job)
            self._forget_if_empty(kind)

    @handles(WorkerReady)
    def on_worker_ready(self, link: Link, message: WorkerReady) -> None:
        worker = self.by_link[link]
        worker.id = link.peer = message.worker_id
        self.by_id[worker.id] = worker
        self.on_ready(worker)
        if not worker.hook_timeout_s:
            self._on_started(worker)
            return
        self._end_hook_of_ended_job(worker)
        if worker.hook_timeout_s > 0:
            self._host.call_later(worker.hook_timeout_s, partial(self._end_if_in_hook, link))

    def _end_hook_of_ended_job(self, worker: Worker) -> None:
        """It may never return, and the work that waits for it has resources booked."""
        is_over = not worker.started and worker.kind.job_id in self._ended_jobs
        if is_over and not self._stocks[worker.kind].detached:
            self.kill(worker, Cause.CONSTRUCTOR, _JOB_ENDED)

    def _end_if_in_hook(self, link: Link) -> None:
        if (worker := self.by_link.get(link)) is not None and not worker.started:
            detail = f"took longer than setup_timeout_seconds ({worker.hook_timeout_s})."
            self.kill(worker, Cause.CONSTRUCTOR, f"its {HOOK} {detail}")

    @handles(HookEnded)
    def on_hook_ended(self, link: Link, message: HookEnded) -> None:
        worker = self.by_link[link]
        if message.error:
            self.kill(worker, Cause.CONSTRUCTOR, message.error)
        elif worker.end is None and not worker.exit_text:  # or else its start has failed
            self._on_started(worker)

    def _on_started(self, worker: Worker) -> None:
        worker.started = True
        stock = self._stocks[worker.kind]
        stock.starting -= 1
        stock.failed_starts = 0
        self._shelve(worker)

    # Idling

    def _shelve(self, worker: Worker) -> None:
        if worker.end is not None or worker.exiting or worker.hung_up:
            return
        if self._closed_because:
            self._dismiss(worker, self._closed_because)
            return
        if worker.needed and not worker.detached and worker.kind.job_id in self._ended_jobs:
            self._dismiss(worker, _JOB_ENDED)  # what it pinned would keep it
            return
        if not worker.spent:
            stock = self._stocks.get(worker.kind) or self._stocks.setdefault(worker.kind, _Stock())
            if stock.waiting:
                on_worker = stock.waiting.popleft()
                self._forget_if_empty(worker.kind)
                on_worker(worker)
                return
            stock.idle.append(worker)
        self._idle[worker] = None
        worker.idle_since = self._host.now()
        worker.probe_at = worker.idle_since + self._idle_s
        if self._must_go(worker):
            self._retire(worker)
        elif worker.is_heir:
            self.spare(worker)
        self.reap_later()

    def _must_go(self, worker: Worker) -> bool:
        return worker.spent and (self.is_draining or not worker.is_heir)

    def _retire(self, worker: Worker) -> None:
        """It answers with `TidyingUp` or `Staying`."""
        worker.process.link.send(Retire(bequeath=self._must_go(worker)))
        if worker.kind.gpus and worker.deadline is None:  # others will be waiting for that
            self._vacating.begin(worker, worker.kind.gpus)
            self.set_deadline(worker, ACTOR_EXIT_GRACE_S)

    def _unshelve(self, worker: Worker) -> None:
        self._idle.pop(worker, None)
        if (stock := self._stocks.get(worker.kind)) is not None and worker in stock.idle:
            stock.idle.remove(worker)
            self._forget_if_empty(worker.kind)

    def _forget_if_empty(self, kind: Kind) -> None:
        stock = self._stocks[kind]
        if not (stock.idle or stock.waiting or stock.starting):
            del self._stocks[kind]

    def reap_later(self) -> None:
        if not self._reaping:
            self._reaping = True
            self._host.call_later(max(self._idle_s / 2, 0.05), self._reap)

    def _reap(self) -> None:
        """End the idle workers beyond the limit, and learn which of the others own something."""
        self._reaping, now = False, self._host.now()
        surplus = sum(not worker.spent for worker in self._idle) - self.idle_limit
        for worker in list(self._idle):
            unwanted = surplus > 0 or worker.spent or worker.kind.job_id in self._ended_jobs
            if not (unwanted or worker.needed):
                continue
            self.reap_later()
            if now < worker.probe_at:
                continue
            pause_s = min(max((now - worker.idle_since) / 4, 0.1), _LONGEST_PROBE_PAUSE_S)
            worker.probe_at = now + pause_s
            if unwanted:
                surplus -= not worker.spent
                self._unshelve(worker)  # until it answers, it may be exiting
                self._retire(worker)
            else:
                worker.process.link.send(Retire(only_ask=True))
            if worker.spent:
                self._idle[worker] = None

    @handles(Staying)
    def on_staying(self, link: Link, message: Staying) -> None:
        worker = self.by_link[link]
        if not (worker.spent or worker.end or worker.exiting):
            self.set_deadline(worker, None)
            self._vacating.end(worker)
        if worker.tenant is None:
            worker.needed = message.needed
            if worker not in self._idle:
                times = worker.idle_since, worker.probe_at
                self._shelve(worker)
                worker.idle_since, worker.probe_at = times

    # Ending. A worker is gone when its process has ended and all that it sent has been read.

    @handles(TidyingUp)
    def on_exiting(self, link: Link, message: TidyingUp) -> None:
        worker = self.by_link[link]
        worker.last_words = worker.last_words or message.last_words
        if not worker.exiting:
            worker.exiting = True
            self._note_leaving(worker)
            if worker.tenant is None:
                self.set_deadline(worker, WORKER_EXIT_GRACE_S)
            else:
                worker.tenant.on_worker_exiting(worker)

    @handles(Bequeathing)
    def on_bequeathing(self, link: Link, _message: Bequeathing) -> None:
        """It may wait for slow peers, or for a node, and no user code holds it up."""
        worker = self.by_link[link]
        worker.bequeaths = True
        self.set_deadline(worker, None)
        link.send(Bequeathing(worker.detached))
        if self.is_out_of_time or (worker.kind.job_id in self._ended_jobs and not worker.detached):
            self.cut_short(worker, Cause.KILLED, _JOB_ENDED)

    def on_closed(self, link: Link) -> None:
        worker = self.by_link[link]
        worker.hung_up = True
        self._note_leaving(worker)
        if worker.exit_text:
            self._bury(worker)
        else:
            worker.process.kill()

    def _on_exit(self, worker: Worker, how: str) -> None:
        worker.exit_text = how
        self._unshelve(worker)
        if worker.hung_up:
            self._bury(worker)
        else:
            self._host.call_later(_LAST_WORDS_S, worker.process.link.close)

    def _bury(self, worker: Worker) -> None:
        worker.dead = True
        self.set_deadline(worker, None)
        how, _, words = worker.exit_text.partition("\n")
        cause, detail = worker.end or (Cause.CRASH, f"{self._name(worker)} {how}.")
        worker.end = Failure(cause, f"{detail}\n{worker.last_words or words}".rstrip())
        del self.by_link[worker.process.link]
        if self.by_id.pop(worker.id, None) is not None and not self._closed_because:
            self.deaths[worker.id] = worker.end
            if len(self.deaths) > _REMEMBERED_DEATHS:
                self.deaths.popitem(last=False)
            self.on_gone(worker)
        if worker.tenant is not None and not self._closed_because:
            worker.tenant.on_worker_died(worker)
        while worker.on_death:
            worker.on_death.pop()()
        self._vacating.end(worker)

    def _name(self, worker: Worker) -> str:
        node, pid = self._membership.node, worker.process.pid
        return f"its worker ({f'pid {pid} ' if pid else ''}on node {node.name or node.id.hex()})"

    def tenant_of(self, link: Link) -> Any:
        return self.by_link[link].tenant
