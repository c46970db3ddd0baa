"""Putting one question to many peers, and making do with the answers that come in time."""

from __future__ import annotations

from collections.abc import Callable, Generator
from functools import partial
from typing import TypeVar

from shoal.model import ids
from shoal.model.settings import MIB
from shoal.wire.host import Host, Link
from shoal.wire.messages.inspection import Findings, Found, Inquire, Question
from shoal.wire.routing import handles

_CHECK_S = 0.05
_MAX_REPORT_BYTES = 128 * MIB

T = TypeVar("T")
OnFindings = Callable[[Findings], object]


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
        round_.findings.gaps += [(peer, "did not answer in time") for peer in silent]
        round_.done(round_.findings)


def _by_peer(some_ids: list[bytes], links: list[Link]) -> dict[bytes, list[bytes]]:
    """Each id under the peer that it names, or else under its node."""
    peers = {link.peer for link in links} if some_ids else set()
    groups: dict[bytes, list[bytes]] = {}
    for each in some_ids:
        groups.setdefault(each if each in peers else ids.node_of(each), []).append(each)
    return groups


def run_in_slices(
    host: Host,
    work: Generator[None, None, T],
    done: Callable[[T], object],
    failed: Callable[[Exception], object],
) -> None:
    """Lets the loop turn at each `yield`. Being looked at must neither stall nor end a process."""
    try:
        next(work)
    except StopIteration as end:
        done(end.value)
    except Exception as error:
        failed(error)
    else:
        # Not zero, or the timer would be due within the pass that set it.
        host.call_later(0.0005, partial(run_in_slices, host, work, done, failed))
