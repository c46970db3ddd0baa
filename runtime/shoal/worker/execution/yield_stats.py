"""What a `yield` evaluates to in a generator task. After a number or a string, it is None."""

from __future__ import annotations

from types import GeneratorType
from typing import Any

from msgspec import Struct


class StreamingGeneratorStats(Struct, gc=False):
    object_creation_dur_s: float  # to serialize the yielded value, and store or send it


def takes_stats(items: Any) -> bool:
    """Only a generator can be sent a value, and `yield from` may have led to any iterator."""
    while type(items) is GeneratorType:
        if (items := items.gi_yieldfrom) is None:
            return True
    return False
