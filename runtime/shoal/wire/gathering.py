"""Putting one question to many peers, and making do with the answers that come in time."""

from __future__ import annotations

from collections.abc import Callable, Generator
from functools import partial
from typing import Generic, TypeVar

from shoal.model import ids
from shoal.model.settings import MIB
from shoal.wire.host import Host, Link
from shoal.wire.messages.inspection import Findings, Found, Inquire, Question
from shoal.wire.routing import handles

_CHECK_S = 0.05
_PAUSE_S = 0.0005
_MAX_REPORT_BYTES = 128 * MIB

T = TypeVar("T")
OnFindings = Callable[[Findings], object]
# Each `yield` lets the loop turn. If it gives True, time is up: return what there is.
Slices = Generator[None, bool | None, T]
SILENT = "did not answer in time"
CUT_SHORT = "has more than it could go through in time, and only a part is counted"


class _Round:
    def __init__(self, links: list[Link], deadline: float, done: OnFindings) -> None:
        self.unanswered = dict.fromkeys(links)
        self.deadline = deadline
        self.done = done
        self.findings = Findings()
        self.size_bytes = 0


class Gatherer:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._rounds: dict[int, _Round] = {}
        self._last_serial = 0

    def ask(self, links: list[Link], question: Question, wait_s: float, done: OnFindings) -> None:
        """Each peer gets its own part of the question. One that has ended leaves no gap."""
        only = None if question.only is None else _by_peer(question.only, links)
        skip, hinted = _by_peer(question.skip, links), _by_peer(list(question.hints), links)
        links = [
            link
            for link in links
            if (only is None or link.peer in only) and link.peer not in skip.get(link.peer, ())
        ]
        serial = self._last_serial = self._last_serial + 1
        self._rounds[serial] = _Round(links, self._host.now() + wait_s, done)
        for link in links:
            part = Question(question.topic, question.body, question.patience_s)
            part.only = None if only is None else only[link.peer]
            part.skip = skip.get(link.peer, [])
            part.hints = {each: question.hints[each] for each in hinted.get(link.peer, ())}
            link.send(Inquire(serial, part))
        self._check(serial)

    @handles(Found)
    def on_found(self, link: Link, message: Found) -> None:
        if (round_ := self._rounds.get(message.serial)) is None or link not in round_.unanswered:
            return
        del round_.unanswered[link]
        round_.findings.gaps += message.findings.gaps
        for who, body in message.findings.reports:
            if round_.size_bytes + len(body) > _MAX_REPORT_BYTES:
                round_.findings.gaps.append((who, "had more to say than fits: lower the limit"))
            else:
                round_.size_bytes += len(body)
                round_.findings.reports.append((who, body))
        if not round_.unanswered:
            self._check(message.serial)

    def _check(self, serial: int) -> None:
        if (round_ := self._rounds.get(serial)) is None:
            return
        silent = [link.peer for link in round_.unanswered if not link.closed]
        if silent and self._host.now() < round_.deadline:
            self._host.call_later(_CHECK_S, partial(self._check, serial))
            return
        del self._rounds[serial]
        round_.findings.gaps += [(peer, SILENT) for peer in silent]
        round_.done(round_.findings)


def _by_peer(some_ids: list[bytes], links: list[Link]) -> dict[bytes, list[bytes]]:
    """Each id under the peer that it names, or else under its node."""
    peers = {link.peer for link in links} if some_ids else set()
    groups: dict[bytes, list[bytes]] = {}
    for each in some_ids:
        groups.setdefault(each if each in peers else ids.node_of(each), []).append(each)
    return groups


class Scan(Generic[T]):
    """Runs a long read in slices. Being looked at must neither stall a process nor end it."""

    def __init__(
        self,
        host: Host,
        work: Slices[T],
        allowed_s: float,
        done: Callable[[T, bool], object],
        failed: Callable[[Exception], object],
    ) -> None:
        """`done` is also told whether the time ran out."""
        self._host = host
        self._work = work
        self._deadline = host.now() + allowed_s
        self._done = done
        self._failed = failed
        self._step(None)

    def _step(self, time_is_up: bool | None) -> None:
        try:
            self._work.send(time_is_up)
        except StopIteration as end:
            self._done(end.value, bool(time_is_up))
        except Exception as error:
            self._failed(error)
        else:
            self._host.call_later(_PAUSE_S, lambda: self._step(self._host.now() > self._deadline))
