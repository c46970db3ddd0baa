"""Takes, keeps and gives up the Lease. plan/election.py says why no two replicas act at once.

A replica leads once. If it loses the Lease its process ends, and starts again as a standby.
"""

from __future__ import annotations

import asyncio
import logging
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from secrets import token_hex
from typing import NoReturn

import aiohttp

from shoal_operator.plan.election import Candidate, Election, holder, resignation
from shoal_operator.reconcile import fence
from shoal_operator.reconcile.kube import ApiError, Kube
from shoal_operator.spec.fields import Json

log = logging.getLogger("shoal_operator")

_FAILURES = (ApiError, aiohttp.ClientError, TimeoutError)
_LAST_WORDS_S = 0.25  # before the fence, which ends the process without a word


class Leadership:
    def __init__(self, election: Election, leases: Kube, kube: Kube) -> None:
        """`leases` has connections of its own, so that a renewal waits for none of `kube`'s."""
        self._election, self._leases, self._kube = election, leases, kube
        self._candidate = Candidate(election, f"{socket.gethostname()}_{token_hex(4)}")
        self._title = f"Lease {election.namespace}/{election.name}"
        self._call_s = election.tenure_s / 2
        self._lease: Json | None = None
        self._last_words: asyncio.TimerHandle | None = None
        self._trouble = ""

    async def acquire(self, on_standby: Callable[[], None]) -> None:
        leader = ""
        while True:
            try:
                lease = await self._read()
                if self._candidate.may_claim(lease, time.monotonic()):
                    if await self._claim(lease):
                        log.info("%s: this replica, %s, leads.", self._title, holder(self._lease))
                        return
                elif holder(lease) != leader and (leader := holder(lease)):
                    log.info("%s: standing by, as %r leads.", self._title, leader)
                    on_standby()
            except _FAILURES as error:
                self._note(error)
            await asyncio.sleep(self._election.poll_s)

    @asynccontextmanager
    async def holding(self) -> AsyncIterator[None]:
        """The block must have stopped all work when it ends."""
        renewals = asyncio.create_task(self._renew())
        try:
            yield
        finally:
            settled = await self._kube.finish_writes()
            renewals.cancel()
            await asyncio.wait([renewals])
            if settled:  # else the standby must wait until those writes are out of time
                fence.lift()
                if self._last_words is not None:
                    self._last_words.cancel()
                await self._resign()
            else:
                self._lose("it is to stop, and a write has had no answer")

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(self._election.renew_s)
            lease, known = self._lease, True
            while True:
                try:
                    if not known:  # the last write may have passed though it seemed to fail
                        lease = await self._read()
                    if holder(lease) not in ("", self._candidate.identity):
                        self._lose(f"{holder(lease)!r} has taken it")
                    if await self._claim(lease):
                        break
                except _FAILURES as error:
                    self._note(error)
                if not known:
                    await asyncio.sleep(self._election.poll_s / 2)
                known = False

    async def _read(self) -> Json | None:
        async with asyncio.timeout(self._call_s):
            return await self._leases.get("Lease", self._election.namespace, self._election.name)

    async def _claim(self, lease: Json | None) -> bool:
        election, sent_at = self._election, time.monotonic()
        write = self._leases.update if lease else self._leases.create
        async with asyncio.timeout(self._call_s):
            self._lease = await write(self._candidate.claim(lease, time.time()))
        left_s = sent_at + election.tenure_s - _LAST_WORDS_S - time.monotonic()
        if left_s <= 0:
            return False
        fence.end_process_at(sent_at + election.tenure_s)
        self._kube.limit_writes(sent_at + election.writes_s)
        if self._last_words is not None:
            self._last_words.cancel()
        self._last_words = asyncio.get_running_loop().call_later(left_s, self._lose)
        self._trouble = ""
        return True

    async def _resign(self) -> None:
        for _ in range(3):  # a renewal that was cut short may land in between
            try:
                lease = await self._read()
                if lease and holder(lease) == self._candidate.identity:
                    async with asyncio.timeout(self._call_s):
                        await self._leases.update(resignation(lease))
                    log.info("%s: given up.", self._title)
                return
            except _FAILURES as error:
                self._note(error)
                if not (isinstance(error, ApiError) and error.code == 409):
                    return

    def _note(self, error: Exception) -> None:
        lost_race = isinstance(error, ApiError) and error.code == 409
        if not lost_race and repr(error) != self._trouble:
            self._trouble = repr(error)
            log.warning("%s cannot be read or written: %s", self._title, self._trouble)

    def _lose(self, why: str = "") -> NoReturn:
        why = why or f"it was not renewed in time. {self._trouble}".strip()
        log.error("%s: this replica ends, as %s", self._title, why)
        fence.end_process()
