"""Errors that no one read, which would otherwise pass in silence.

An error is held by its task's results, and by those of the tasks that it kept from running. It is
reported when the last of them is dropped, or the program ends, unless one was read in any process.
An actor's death is one error for all the calls that it fails. It is also held for a few seconds by
itself, so that a program that is about to call the actor can read it first.
"""

from __future__ import annotations

import os
import pickle
import re
from collections import OrderedDict, deque
from collections.abc import Callable
from functools import partial

from shoal.model.ids import ObjectId, ProcessId, is_actor_id, owner_of
from shoal.model.specs import JobSpec
from shoal.model.values import Failed
from shoal.wire.host import Host, Link
from shoal.wire.messages.hand_over import StateLost
from shoal.wire.messages.references import ErrorRead, HoldsUnread, ReportUnread, UnreadReports
from shoal.wire.peers import Peers
from shoal.wire.routing import handles
from shoal.worker.ownership.records import BORROWED, Entry

DEATH_GRACE_S = 5.0
_SWITCHES = ("SHOAL_IGNORE_UNHANDLED_ERRORS", "RAY_IGNORE_UNHANDLED_ERRORS")
CRASH_LOOP_ATTEMPTS = 10
_REPORTED_KINDS = 1000
_REMEMBERED_DEATHS = 10_000


def ignores_unread_errors() -> bool:
    return any(os.environ.get(name) == "1" for name in _SWITCHES)


class Unread:
    __slots__ = ("actor_id", "first", "names_a_call", "holders", "settled")

    def __init__(self, actor_id: ObjectId | None = None) -> None:
        self.actor_id = actor_id  # if it is an actor's death
        self.first: tuple[str, Failed] | None = None  # what failed of it first, and how
        self.names_a_call = False
        self.holders = 0
        self.settled = False  # read or reported


class UnreadErrors:
    def __init__(
        self,
        own_id: ProcessId,
        host: Host,
        peers: Peers,
        job: JobSpec,
        report: Callable[[str], object],
    ) -> None:
        self.held: dict[ObjectId, tuple[Unread, str]] = {}  # with the name of the object's task
        self.holding_workers: dict[Link, None] = {}
        self._own_id = own_id
        self._job_id = job.id
        self._host = host
        self._peers = peers
        self._report = report
        self._ignored = job.ignore_unread
        self._driver_to_tell = job.id if job.log_to_driver and job.id != own_id else None
        self._deaths: OrderedDict[ObjectId, Unread] = OrderedDict()
        self._graces: dict[Unread, None] = {}
        self._reported: set[tuple[str, str]] = set()
        self._lost_states: deque[str] = deque(maxlen=_REPORTED_KINDS)

    # Holding

    def add(
        self, unread: Unread, name: str, error: Failed, results: list[Entry], of_actor: bool = False
    ) -> None:
        """`results` are those of the task `name` that are still referenced.

        A death is named after the first call that it failed, even if the head told of it sooner.
        """
        if unread.first is None or not (unread.names_a_call or of_actor):
            unread.first, unread.names_a_call = (name, error), not of_actor
        unread.holders += len(results)
        for entry in results:
            self.held[entry.id] = unread, name
        if unread.actor_id is not None and not unread.settled and unread not in self._graces:
            self._graces[unread] = None
            unread.holders += 1
            self._host.call_later(DEATH_GRACE_S, partial(self._end_grace, unread))
        if not unread.holders:
            self._give_up(unread, self._report)
        elif self._driver_to_tell is not None and not unread.settled:
            self._peers.owner_link(self._driver_to_tell).send(HoldsUnread())
            self._driver_to_tell = None

    def death_of(self, actor_id: ObjectId) -> Unread:
        if (unread := self._deaths.get(actor_id)) is None:
            unread = self._deaths[actor_id] = Unread(actor_id)
            if len(self._deaths) > _REMEMBERED_DEATHS:
                self._deaths.popitem(last=False)
        return unread

    def passed_on(self, argument: Entry) -> Unread:
        """The argument's error becomes that of a task of this process."""
        if (held := self.held.get(argument.id)) is not None:
            return held[0]
        self.on_read([argument])
        return Unread()

    def drop(self, entry: Entry) -> None:
        if (held := self.held.pop(entry.id, None)) is not None:
            self._let_go(held[0])

    def _end_grace(self, unread: Unread) -> None:
        del self._graces[unread]
        self._let_go(unread)

    def _let_go(self, unread: Unread) -> None:
        unread.holders -= 1
        if not unread.holders:
            self._give_up(unread, self._report)

    # Reading

    def on_read(self, entries: list[Entry]) -> None:
        """A `get` of these has raised. It stands for their errors, and for like ones to come."""
        names = set()
        for entry in entries:
            if (held := self.held.get(entry.id)) is not None:
                self.settle(held[0])
                names.add(held[1])
            elif type(entry.value) is Failed and entry.kind == BORROWED:
                self._tell_owner(entry.id)
        for entry in entries:
            if entry.value is None and entry.task and entry.task.callee.spec.name in names:
                entry.task.error_is_known = True

    def settle(self, unread: Unread) -> None:
        if not unread.settled:
            unread.settled = True
            if unread.actor_id is not None and owner_of(unread.actor_id) != self._own_id:
                self._tell_owner(unread.actor_id)

    def _tell_owner(self, some_id: ObjectId) -> None:
        self._peers.owner_link(owner_of(some_id)).send(ErrorRead(some_id))

    @handles(ErrorRead)
    def on_read_elsewhere(self, _link: Link, message: ErrorRead) -> None:
        if is_actor_id(message.id):
            self.settle(self.death_of(message.id))
        elif (held := self.held.get(message.id)) is not None:
            self.settle(held[0])

    # Reporting

    def _give_up(self, unread: Unread, report: Callable[[str], object]) -> None:
        first, unread.first = unread.first, None
        if unread.settled or first is None:
            return
        self.settle(unread)
        if (described := _describe(*first)) is None:
            return
        name, kind, text = described
        if self._is_news(name, kind):
            report(
                f"Unhandled error: {name} failed, and nothing read the error. Repeats are not "
                f"shown, and with {_SWITCHES[0]}=1 none is.\n{text}"
            )

    def on_crash_loop(self, name: str, error: str) -> None:
        """With no limit on its retries, its error would never come to be read."""
        if self._is_news(name, "crash loop"):
            self._report(
                f"{name} has been tried {CRASH_LOOP_ATTEMPTS} times or more, and will be again, as "
                f"its retries have no limit. The last time: {error}"
            )

    def on_state_lost(self, text: str) -> None:
        """Of an actor that this process calls. Its driver says it, once for all its workers."""
        if self._job_id != self._own_id:
            self._peers.owner_link(self._job_id).send(StateLost(text))
        elif text not in self._lost_states:
            self._lost_states.append(text)
            self._report(text)

    @handles(StateLost)
    def on_state_lost_elsewhere(self, _link: Link, message: StateLost) -> None:
        self.on_state_lost(message.text)

    def _is_news(self, name: str, kind: str) -> bool:
        """True once for each pair."""
        if self._ignored or ignores_unread_errors() or len(self._reported) >= _REPORTED_KINDS:
            return False
        count = len(self._reported)
        self._reported.add((name, kind))
        return len(self._reported) > count

    def report_all(self, report: Callable[[str], object] | None = None) -> None:
        """The program is ending."""
        for unread in [*self._graces, *(each for each, _ in self.held.values())]:
            self._give_up(unread, report or self._report)

    def ignore_all(self) -> None:
        self._ignored = True

    # Workers outlive their driver, which must ask for theirs while it can still print them.

    @handles(HoldsUnread)
    def on_holds_unread(self, link: Link, _message: HoldsUnread) -> None:
        self.holding_workers[link] = None

    def ask_workers(self) -> None:
        """Each leaves `holding_workers` once it has answered."""
        for link in self.holding_workers:
            link.send(ReportUnread())

    @handles(ReportUnread)
    def on_report_unread(self, link: Link, _message: ReportUnread) -> None:
        texts: list[str] = []
        self.report_all(texts.append)
        link.send(UnreadReports(texts))

    @handles(UnreadReports)
    def on_reports(self, link: Link, message: UnreadReports) -> None:
        self.on_closed(link)
        for text in message.texts:
            self._report(text)

    def on_closed(self, link: Link) -> None:
        self.holding_workers.pop(link, None)


def _describe(name: str, failed: Failed) -> tuple[str, str, str] | None:
    """What failed, what its repeats have in common, and the text. None if the user asked for it."""
    if failed.from_task:
        name, text, _ = pickle.loads(failed.data)
        return name, "".join(re.findall(r'(?m)^  File ".*", line \d+', text)[-1:]), text
    error = pickle.loads(failed.data)
    kind = type(error).__name__
    return None if error.intended else (name, kind, f"{kind}: {error}")
