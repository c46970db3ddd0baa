"""`ray._private.internal_api`."""

from typing import Any

from shoal.internal import free

__all__ = ["free", "memory_summary"]


def memory_summary(address: str | None = None, **options: Any) -> str:
    from shoal.util import memory

    return memory.memory_summary(address, **options)
