"""The way to a cluster's head, for the length of one query."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.msgpack import decode, encode

from shoal.model import ids
from shoal.model.settings import DEFAULT_HEAD_PORT
from shoal.util.state.exception import InvalidQuery
from shoal.wire.credentials import Credentials
from shoal.wire.gathering import SILENT
from shoal.wire.head_session import ask_head
from shoal.wire.host import HEAD_ID, Address
from shoal.wire.messages.head import Request
from shoal.wire.messages.inspection import Findings, Question, Survey
from shoal.wire.sockets import parse_address
from shoal.worker.session import session

# Takes a request and the type of its answer.
Ask = Callable[[Request, Any], Any]


def ask_at(address: Address, credentials: Credentials, timeout_s: float) -> Ask:
    return partial(ask_head, address, credentials, timeout_s=max(timeout_s, 5.0))


def find_ask(address: str | None, timeout_s: float) -> Ask:
    """This process's own connection if that is the cluster meant, or else one for each request."""
    if address is not None and not isinstance(address, str):
        raise TypeError(f"address must be a str such as '10.0.0.1:6379', not {address!r}.")
    backend = session.backend
    if backend is not None and address in (None, "", "auto"):
        return backend.ask
    if address and "://" in address:
        raise InvalidQuery(
            f"{address!r} is neither a head's HOST:PORT nor a dashboard's http://HOST:PORT. Call "
            "shoal.init() with a shoal:// address, and leave the address out here."
        )
    if backend is not None and address:
        if parse_address(address, DEFAULT_HEAD_PORT) == tuple(backend.membership.head_address):
            return backend.ask
    from shoal.launch.discovery import find_cluster

    return ask_at(*find_cluster(address), timeout_s)


class Source:
    def __init__(self, ask: Ask, timeout_s: float) -> None:
        self.ask = ask
        self.gaps: dict[bytes, str] = {}  # the nodes and processes that are missing, and why
        self.passed_over: set[bytes] = set()  # silent, and made up for in another way
        self.caveats: list[str] = []  # what else the answer lacks
        # A query takes a few rounds, and one process that holds its GIL must not use up the time.
        self._patience_s = max(timeout_s / 10, min(timeout_s / 3, 1.0))

    def survey(
        self,
        topic: str,
        kind: Any,
        body: object = b"",
        only: list[bytes] | None = None,
        hints: dict[bytes, bytes] | None = None,
        patience_s: float | None = None,
    ) -> list[tuple[bytes, Any]]:
        """Who said what. Those that have failed to answer once are not waited for again."""
        data = body if isinstance(body, bytes) else encode(body)
        silent = [who for who, why in self.gaps.items() if why == SILENT]
        silent += self.passed_over
        question = Question(topic, data, patience_s or self._patience_s, only, silent, hints or {})
        findings: Findings = self.ask(Survey(question), Findings)
        self.gaps.update(findings.gaps)
        return [(who, decode(report, type=kind)) for who, report in findings.reports]

    def missing(self) -> list[str]:
        return [_sentence(who, why) for who, why in self.gaps.items()] + self.caveats


def _sentence(who: bytes, why: str) -> str:
    if who == HEAD_ID:
        return f"The head {why}."
    if ids.is_node_id(who):
        return f"Node {who.hex()} {why}."
    hint = ": its code may be holding the GIL" * (why == SILENT)
    return f"Process {who.hex()} on {ids.ip_of(who)} {why}{hint}."
