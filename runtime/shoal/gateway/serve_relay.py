"""Asks Ray Serve through a driver in a process of its own, so that only JSON passes."""

from __future__ import annotations

import asyncio
import os
import subprocess
from contextlib import suppress

import msgspec

from shoal.compat.serve_driver import Answer, Question
from shoal.connecting.job_description import NODE_ID_VARIABLE
from shoal.launch.spawn import python_command
from shoal.model.ids import NodeId
from shoal.model.settings import MIB
from shoal.wire.credentials import Credentials
from shoal.wire.host import Address
from shoal.wire.sockets import format_address
from shoal.wire.tokens import TOKEN_VARIABLE

_ANSWER_S = 100.0  # less than the clients wait
_IDLE_S = 60.0
_MAX_ANSWER_BYTES = 256 * MIB


class ServeRelay:
    def __init__(self, head_address: Address, credentials: Credentials, node_id: NodeId) -> None:
        self._head_address = head_address
        self._credentials = credentials
        self._node_id = node_id
        self._turn = asyncio.Lock()
        self._driver: asyncio.subprocess.Process | None = None
        self._idle: asyncio.TimerHandle | None = None

    async def ask(self, question: Question, asks_again: bool = False) -> Answer:
        """For a caller that `asks_again`, the driver stays even if Serve is not running."""
        try:
            return await asyncio.wait_for(self._ask(question, asks_again), _ANSWER_S)
        except asyncio.TimeoutError:
            raise ConnectionError(
                f"Serve's controller has not answered for {_ANSWER_S:.0f} s. `shoal list actors` "
                "shows its state."
            ) from None

    async def _ask(self, question: Question, asks_again: bool) -> Answer:
        async with self._turn:
            if self._idle is not None:
                self._idle.cancel()
            if self._driver is None or self._driver.returncode is not None:
                self._driver = await self._start()
            try:
                answer = await _exchange(self._driver, question)
            except BaseException:  # or its answer would be taken for that of the next question
                with suppress(ProcessLookupError):
                    self._driver.kill()
                self._driver = None
                raise
            if answer.is_serving or asks_again:
                self._idle = asyncio.get_running_loop().call_later(_IDLE_S, self._dismiss)
            else:
                self._dismiss()
            return answer

    async def _start(self) -> asyncio.subprocess.Process:
        address = format_address(*self._head_address)
        return await asyncio.create_subprocess_exec(
            *python_command("shoal.compat.serve_driver", "shoal-serve-api", address),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            limit=_MAX_ANSWER_BYTES,
            env={
                **os.environ,
                **self._credentials.variables,
                TOKEN_VARIABLE: self._credentials.token,
                NODE_ID_VARIABLE: self._node_id.hex(),
            },
        )

    def _dismiss(self) -> None:
        driver, self._driver = self._driver, None
        if driver is not None and driver.stdin is not None:
            driver.stdin.close()


async def _exchange(driver: asyncio.subprocess.Process, question: Question) -> Answer:
    assert driver.stdin is not None and driver.stdout is not None
    driver.stdin.write(msgspec.json.encode(question) + b"\n")
    if not (line := await driver.stdout.readline()).endswith(b"\n"):
        raise ConnectionError("The driver for Serve's routes died. The head node's log says why.")
    return msgspec.json.decode(line, type=Answer)
