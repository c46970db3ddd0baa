"""Passing a submitter's upload on to the head as it comes."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable

from shoal.environments.packages import ASK_AGAIN_S, Ask, Packages, Upload, is_named_by_content
from shoal.wire.messages.packages import CHUNK_BYTES


async def relay_package(
    ask: Ask, name: str, size_bytes: int | None, pieces: AsyncIterable[bytes]
) -> None:
    """Leaves `pieces` unread if the head has the package, or refuses it."""
    upload = Upload(ask, name)
    while not (is_named_by_content(name) and await asyncio.to_thread(Packages(ask).has, name)):
        if await asyncio.to_thread(upload.begin, size_bytes or 0):
            try:
                await _send(upload, size_bytes, pieces)
            except BaseException:
                asyncio.get_running_loop().run_in_executor(None, upload.abandon)
                raise
            return
        await asyncio.sleep(ASK_AGAIN_S)


async def _send(upload: Upload, size_bytes: int | None, pieces: AsyncIterable[bytes]) -> None:
    waiting, came_bytes = bytearray(), 0
    async for piece in pieces:
        waiting += piece
        came_bytes += len(piece)
        while len(waiting) >= CHUNK_BYTES:
            await asyncio.to_thread(upload.send, bytes(waiting[:CHUNK_BYTES]))
            del waiting[:CHUNK_BYTES]
    # A stream that breaks can look like one that has ended.
    if size_bytes not in (None, came_bytes):
        raise ValueError(f"{came_bytes} of the package's {size_bytes} bytes came.")
    if waiting:
        await asyncio.to_thread(upload.send, bytes(waiting))
    await asyncio.to_thread(upload.finish)
