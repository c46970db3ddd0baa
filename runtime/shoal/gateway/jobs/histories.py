"""Writing jobs' histories on request. Whoever asks again hears how it has gone.

Nothing is journalled: after a restart the next request writes the same file again.
"""

from __future__ import annotations

import asyncio
import os
import subprocess
import tempfile
from contextlib import suppress

import msgspec
from msgspec import Struct

from shoal.gateway.jobs.submissions import Submissions
from shoal.launch.spawn import python_command
from shoal.wire.credentials import Credentials
from shoal.wire.host import Address

_AT_ONCE = 2
_LONGEST_S = 86400
_REMEMBERED = 1000
_LONGEST_MESSAGE = 2000


class Orders(Struct):
    head_address: Address
    token: str
    submission_id: str
    place: str
    timeout_s: float


class Outcome(Struct):
    path: str  # empty if it failed
    message: str  # why, or else what the history lacks


class Histories:
    def __init__(self, head_address: Address, credentials: Credentials, jobs: Submissions) -> None:
        self._head_address = head_address
        self._credentials = credentials
        self._jobs = jobs
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._writing: dict[tuple[str, int, str], asyncio.Task[Outcome]] = {}

    async def save(self, submission_id: str, place: str, timeout_s: float) -> Outcome | None:
        """None while it is being written."""
        if not place or not 0 < timeout_s <= _LONGEST_S:
            raise ValueError(f"A history needs a place, and a timeout of up to {_LONGEST_S} s.")
        job = await self._jobs.get(submission_id)
        key = submission_id, job.start_time_ms, place
        if key not in self._writing:
            done = [each for each, task in self._writing.items() if task.done()]
            for old in done[:-_REMEMBERED]:
                del self._writing[old]
            token = self._credentials.token
            orders = Orders(self._head_address, token, submission_id, place, timeout_s)
            self._writing[key] = asyncio.create_task(self._write_in_time(orders))
        return self._writing[key].result() if self._writing[key].done() else None

    async def _write_in_time(self, orders: Orders) -> Outcome:
        try:
            outcome = await asyncio.wait_for(self._write(orders), orders.timeout_s)
        except asyncio.TimeoutError:
            return Outcome("", f"It was not written within {orders.timeout_s:g} s.")
        except OSError as error:
            return Outcome("", f"The process that writes it could not be started: {error}")
        return Outcome(outcome.path, outcome.message[:_LONGEST_MESSAGE])

    async def _write(self, orders: Orders) -> Outcome:
        async with self._turns:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                return await self._run_writer(orders, scratch)

    async def _run_writer(self, orders: Orders, scratch: str) -> Outcome:
        writer = await asyncio.create_subprocess_exec(
            *python_command("shoal.gateway.jobs.history_writer", "shoal-history"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "TMPDIR": scratch},  # one that is killed cannot tidy up
        )
        try:
            answer, _ = await writer.communicate(msgspec.json.encode(orders))
        except BaseException:
            with suppress(ProcessLookupError):
                writer.kill()
            raise
        if writer.returncode:
            how = f"ended with status {writer.returncode}. The head's log may say why"
            return Outcome("", f"The process that writes it {how}.")
        return msgspec.json.decode(answer, type=Outcome)
