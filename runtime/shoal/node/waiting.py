"""Lease requests, from their arrival until they are booked here or sent elsewhere.

Requests with the same demand form a *shape*, and a shape's requests from one caller for one
function form a *line*. Shapes take turns, and so do the lines of a shape. A pass therefore costs
one decision for each shape that has no room, however long its lines are.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from shoal.model.ids import node_of
from shoal.model.resources import CPU, Demand
from shoal.model.specs import JobSpec
from shoal.node.leases import Leases, TaskClass, class_of
from shoal.scheduling.labels import matches_any
from shoal.scheduling.ledger import NodeLedger
from shoal.scheduling.policy import Verdict, choose_node
from shoal.scheduling.shortage import describe_shortage
from shoal.wire.host import Host, Link
from shoal.wire.messages import leases as wire
from shoal.wire.messages.leases import Cause
from shoal.wire.messages.nodes import Pending
from shoal.wire.routing import handles
from shoal.wire.ticker import Ticker

if TYPE_CHECKING:
    from shoal.node.cluster import Cluster
    from shoal.store.outcomes import Failure
    from shoal.store.pulls import Pull
    from shoal.store.service import StoreService

_TICK_S = 0.25
_INFEASIBLE_WARNING_S = 2.0
_NEW_NODE_GRACE_S = 0.5
_SHORTLIST_PATIENCE_S = 0.2
_FIRST_BACKOFF_S = 1.0
_LONGEST_BACKOFF_S = 8.0
_MAX_HOPS_FOR_ROOM = 4
_STAY_S = 0.03
_WIRE_BYTES_PER_S = 2e8
# A node can look busy for this long with an idle lease, or by an old report.
_BEFORE_FALLING_BACK_S = 0.1

LineKey = tuple[Link, bytes]


class Ask:
    __slots__ = (
        "link",
        "job",
        "request",
        "since",
        "sticky",
        "backlog",
        "pull",
        "pull_s",
        "warned",
        "stay_until",
    )

    def __init__(self, link: Link, job: JobSpec, request: wire.RequestLease, now: float) -> None:
        self.link = link
        self.job = job
        self.request = request
        self.since = now
        self.sticky = request.sticky
        self.backlog = 0
        self.pull: Pull | None = None
        self.pull_s = 0.0
        self.warned = False
        self.stay_until = 0.0

    @property
    def line(self) -> LineKey:
        return self.link, self.request.code_id


class Waiting:
    def __init__(
        self,
        host: Host,
        cluster: Cluster,
        ledger: NodeLedger,
        leases: Leases,
        store: StoreService,
        notify: Callable[[bytes, str], object],
    ) -> None:
        self.asks: dict[tuple[Link, int], Ask] = {}
        self.shapes: OrderedDict[Demand, OrderedDict[LineKey, dict[Ask, None]]] = OrderedDict()
        self.infeasible: dict[Ask, None] = {}
        self.held_for: Demand | None = None  # while set, no other shape is booked here
        self.on_wait: Callable[[Ask], object] = lambda _: None
        self._host = host
        self._cluster = cluster
        self._ledger = ledger
        self._leases = leases
        self._store = store
        self._notify = notify
        self._here = cluster.node.id
        self._jobs: dict[Link, JobSpec] = {}
        self._fetching: dict[Ask, None] = {}
        self._undecided: dict[Ask, None] = {}  # until the head has told of other nodes
        self._backoffs: dict[TaskClass, tuple[float, float]] = {}  # until when, and how long
        self._ticker = Ticker(host, _TICK_S, self._tick)

    # From callers

    @handles(wire.Join)
    def on_join(self, link: Link, message: wire.Join) -> None:
        self._jobs[link] = message.job

    @handles(wire.RequestLease)
    def on_request(self, link: Link, request: wire.RequestLease) -> None:
        ask = Ask(link, self._jobs[link], request, self._host.now())
        self.asks[link, request.request_id] = ask
        for node_id in request.draining:
            self._cluster.note_draining(node_id)
        if request.sticky and not request.hops:
            # It came for its arguments. A short wait for a worker here is cheaper than moving them.
            size_bytes = sum(value.size_bytes for value in request.args)
            ask.stay_until = ask.since + min(_STAY_S + size_bytes / _WIRE_BYTES_PER_S, _TICK_S)
        self._admit(ask)

    @handles(wire.CancelRequest)
    def on_cancel(self, link: Link, message: wire.CancelRequest) -> None:
        if (ask := self.asks.get((link, message.request_id))) is not None:
            self._dismiss(ask, None)

    @handles(wire.Backlog)
    def on_backlog(self, link: Link, message: wire.Backlog) -> None:
        if (ask := self.asks.get((link, message.request_id))) is not None:
            for other in self._line_of(ask):
                other.backlog = 0
            ask.backlog = message.count
            self._cluster.report_soon()

    def _line_of(self, ask: Ask) -> Iterable[Ask]:
        return self.shapes.get(ask.request.demand, {}).get(ask.line, ())  # type: ignore[call-overload]

    def on_closed(self, link: Link) -> None:
        if self._jobs.pop(link, None) is not None:
            for ask in [ask for ask in self.asks.values() if ask.link is link]:
                self._dismiss(ask, None)

    # From the rest of the agent

    def reconsider(self) -> None:
        """The nodes have changed, or this one has begun to drain."""
        draining = self._cluster.draining
        self._admit_again(self.asks.values() if draining else self.infeasible | self._undecided)

    def _admit_again(self, asks: Iterable[Ask]) -> None:
        for ask in list(asks):
            self._take_out(ask)
            self._unpin(ask)
            self._admit(ask)

    def refuse_group(self, group_id: bytes, cause: Cause, detail: str) -> None:
        for ask in [ask for ask in self.asks.values() if ask.request.demand.group_id == group_id]:
            self._refuse(ask, cause, detail)

    def callers(self) -> list[Link]:
        return list(self._jobs)

    def serve(self) -> None:
        for demand in list(self.shapes):
            self._serve(demand)

    def pending(self) -> list[Pending]:
        kinds: dict[tuple[Demand, str], Pending] = {}
        for ask in self.asks.values():
            if ask not in self._fetching:
                demand, name = kind = ask.request.demand, ask.request.name
                if (pending := kinds.get(kind)) is None:
                    pending = kinds[kind] = Pending(demand, 0, name)
                pending.count += 1 + ask.backlog
                if ask.job.id not in pending.jobs:
                    pending.jobs.append(ask.job.id)
        return list(kinds.values())

    def infeasible_classes(self) -> int:
        return len({class_of(ask.job, ask.request) for ask in self.infeasible})

    # Deciding

    def _admit(self, ask: Ask) -> None:
        if not self._stays(ask):
            return
        ask.sticky = True
        if ask.request.args:
            self._fetching[ask] = None
            on_fetched = partial(self._on_fetched, ask, self._host.now())
            ask.pull = self._store.pull(ask.request.args, on_fetched)
            self._ticker.arm()
        else:
            self._line_up(ask)

    def _stays(self, ask: Ask) -> bool:
        """False if it has gone elsewhere, been refused, or been set aside."""
        demand, cluster = ask.request.demand, self._cluster
        if demand.group_id is not None:
            suits = not demand.selector or matches_any(demand.selectors, cluster.node.labels)
            if suits and self._ledger.fits_bundles(demand) and not cluster.draining:
                return True
            self._refuse(ask, Cause.BUSY, "its bundle is not on this node")
            return False
        if not cluster.others.knows_enough(demand, ask.sticky):
            return self._stays_without_news(ask)
        patient = self._patience_left_s(ask) > 0
        choice = choose_node(cluster.view, demand, self._here, sticky=ask.sticky, patient=patient)
        if choice.verdict is Verdict.BUSY and cluster.others.seek_more_room(demand):
            return self._stays_without_news(ask)
        if choice.node_id == self._here:
            return True
        if self._host.now() < ask.stay_until and cluster.view.can_ever_fit(self._here, demand):
            return True
        if choice.node_id is not None:
            self._redirect(ask, choice.node_id)
        elif choice.verdict is Verdict.UNSCHEDULABLE and not self._may_be_joining(ask):
            self._refuse(ask, Cause.UNSCHEDULABLE, choice.reason)
        elif choice.verdict is Verdict.INFEASIBLE and not cluster.others.is_whole:
            cluster.others.watch()  # to be sure, to say why, and to hear of a node that suits
            self._set_aside(ask, self._undecided)
        else:
            self._set_aside(ask, self.infeasible)
            cluster.report_soon()
        return False

    def _stays_without_news(self, ask: Ask) -> bool:
        """A shortlist has been asked for. If the head is away, it does what it can without one."""
        if ask in self._line_of(ask):
            return True
        if self._host.now() - ask.since >= _SHORTLIST_PATIENCE_S:
            if self._may_run_here(ask):
                return True
            if (home := node_of(ask.link.peer)) != self._here:
                self._redirect(ask, home)
                return False
        self._set_aside(ask, self._undecided)
        return False

    def _may_run_here(self, ask: Ask) -> bool:
        """By its first choice, or by any if another agent has chosen this node."""
        demand, view = ask.request.demand, self._cluster.view
        if ask.request.hops and (demand.node_id is None or demand.soft):
            return any(view.can_ever_fit(self._here, each) for each in demand.alternatives())
        return demand.node_id in (None, self._here) and view.can_ever_fit(self._here, demand)

    def _set_aside(self, ask: Ask, among: dict[Ask, None]) -> None:
        self._take_out(ask)
        self._unpin(ask)
        among[ask] = None
        self._ticker.arm()

    def _patience_left_s(self, ask: Ask) -> float:
        """Until it may fall back. Only at first, or two nodes would hand it to and fro."""
        if not ask.request.demand.fallbacks or ask.request.hops > 1:
            return 0.0
        return ask.since + _BEFORE_FALLING_BACK_S - self._host.now()

    def _may_be_joining(self, ask: Ask) -> bool:
        """The caller may have heard of the node that it names a moment before this agent does."""
        return (
            self._cluster.is_unknown(ask.request.demand.node_id)
            and self._host.now() - ask.since < _NEW_NODE_GRACE_S
        )

    def _on_fetched(self, ask: Ask, began: float, failures: dict[bytes, Failure]) -> None:
        ask.pull_s = self._host.now() - began
        del self._fetching[ask]
        if failures:
            missing = [(key, each.miss.name, each.detail) for key, each in failures.items()]
            self._dismiss(ask, wire.ArgsMissing(ask.request.request_id, missing))
        else:
            self._line_up(ask)

    def _line_up(self, ask: Ask) -> None:
        demand = ask.request.demand
        if (lines := self.shapes.get(demand)) is None:
            lines = self.shapes[demand] = OrderedDict()
        lines.setdefault(ask.line, {})[ask] = None
        self._serve(demand)
        if ask in lines.get(ask.line, ()):
            if (patience_s := ask.request.patience_s) is not None:
                self._host.call_later(patience_s, partial(self._lose_patience, ask))
            elif (stay_s := ask.stay_until - self._host.now()) > 0:
                self._host.call_later(stay_s + 0.001, partial(self._serve, demand))
            if (left_s := self._patience_left_s(ask)) > 0:
                self._host.call_later(left_s + 0.001, partial(self._serve, demand))
            self._cluster.report_soon()
            self.on_wait(ask)

    def _lose_patience(self, ask: Ask) -> None:
        if self.asks.get((ask.link, ask.request.request_id)) is ask:
            self._refuse(ask, Cause.BUSY, "")

    def _serve(self, demand: Demand) -> None:
        passed_over = 0
        while (lines := self.shapes.get(demand)) and passed_over < len(lines):
            key, line = next(iter(lines.items()))
            ask = next(iter(line))
            if self._is_backing_off(ask):
                passed_over += 1
                self._try_elsewhere(ask)
            elif self._book(ask):
                passed_over = 0
            elif demand.group_id is not None or self._stays(ask):
                return
            if key in lines:
                lines.move_to_end(key)

    def _book(self, ask: Ask) -> bool:
        demand = ask.request.demand
        if self.held_for not in (None, demand) or self._cluster.draining:
            return False
        if (booking := self._ledger.book(demand, committed=False)) is None:
            return False
        self.shapes.move_to_end(demand)
        pull, ask.pull = ask.pull, None
        self._dismiss(ask, None)
        task_class = class_of(ask.job, ask.request)
        if (backoff := self._backoffs.get(task_class)) is not None:
            self._back_off(task_class, min(2 * backoff[1], _LONGEST_BACKOFF_S))
        self._cluster.on_load_changed()
        self._leases.open(ask.link, ask.job, ask.request, booking, pull, ask.pull_s)
        return True

    def _is_backing_off(self, ask: Ask) -> bool:
        """Blocked tasks lend their CPUs, so without this each of a million would get a worker."""
        task_class = class_of(ask.job, ask.request)
        cpu = dict(ask.request.demand.amounts).get(CPU, 0)
        total = self._cluster.node.total.amounts.get(CPU, 0)
        if not cpu or (self._leases.by_class[task_class] + 1) * cpu <= total:
            self._backoffs.pop(task_class, None)
            return False
        if task_class not in self._backoffs:
            self._back_off(task_class, _FIRST_BACKOFF_S)
        return self._host.now() < self._backoffs[task_class][0]

    def _back_off(self, task_class: TaskClass, pause_s: float) -> None:
        self._backoffs[task_class] = self._host.now() + pause_s, pause_s
        self._ticker.arm()

    def _try_elsewhere(self, ask: Ask) -> None:
        view, demand = self._cluster.view, ask.request.demand
        if demand.group_id is None and self._cluster.others.look_beyond(demand):
            choice = choose_node(view, demand, None, avoid=(self._here,))
            if choice.verdict is Verdict.FREE and choice.node_id not in (None, self._here):
                assert choice.node_id is not None
                self._redirect(ask, choice.node_id)
                self._host.call_soon(partial(self._serve, demand))

    # Leaving

    def _redirect(self, ask: Ask, node_id: bytes) -> None:
        self._cluster.others.expect(node_id, ask.request.demand)
        self._dismiss(ask, wire.Redirected(ask.request.request_id, node_id, self._cluster.draining))

    def _refuse(self, ask: Ask, cause: Cause, detail: str) -> None:
        self._dismiss(ask, wire.Refused(ask.request.request_id, cause, detail))

    def _dismiss(self, ask: Ask, answer: object) -> None:
        del self.asks[ask.link, ask.request.request_id]
        self._take_out(ask)
        self._unpin(ask)
        self._cluster.report_soon()
        if answer is not None:
            ask.link.send(answer)

    def _take_out(self, ask: Ask) -> None:
        self.infeasible.pop(ask, None)
        self._undecided.pop(ask, None)
        self._fetching.pop(ask, None)
        lines = self.shapes.get(ask.request.demand)
        if lines is not None and ask in (line := lines.get(ask.line, {})):
            del line[ask]
            if not line:
                del lines[ask.line]
                if not lines:
                    del self.shapes[ask.request.demand]

    def _unpin(self, ask: Ask) -> None:
        if ask.pull is not None:
            pull, ask.pull = ask.pull, None
            pull.release()

    # Time

    def _tick(self) -> None:
        for ask in list(self._fetching):
            if ask.pull and ask.pull.waiting_for_room and ask.request.hops < _MAX_HOPS_FOR_ROOM:
                self._try_elsewhere(ask)
        self._admit_again(self._undecided)
        self._check_infeasible()
        self._backoffs = {
            key: value for key, value in self._backoffs.items() if key in self._leases.by_class
        }
        self.serve()
        if self._fetching or self.infeasible or (self._backoffs and self.shapes):
            self._ticker.arm()

    def _check_infeasible(self) -> None:
        now, timeout_s = self._host.now(), self._cluster.settings.infeasible_timeout_ms / 1000
        warned = {(ask.job.id, ask.request.demand) for ask in self.infeasible if ask.warned}
        for ask in list(self.infeasible):
            demand, waited_s = ask.request.demand, now - ask.since
            if demand.node_id is not None and not demand.soft:
                del self.infeasible[ask]
                self._admit(ask)
                continue
            self._cluster.others.watch()
            if timeout_s and waited_s >= timeout_s:
                why = describe_shortage(self._cluster.view, demand)
                self._refuse(ask, Cause.UNSCHEDULABLE, f"it {why} (infeasible_timeout_ms is over)")
            elif waited_s >= _INFEASIBLE_WARNING_S and (ask.job.id, demand) not in warned:
                ask.warned = True
                warned.add((ask.job.id, demand))
                why = describe_shortage(self._cluster.view, demand)
                self._notify(ask.job.id, f"Task {ask.request.name} {why}")
