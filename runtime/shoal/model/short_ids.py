"""Ids as people read and type them.

    a node, a process or a job     its first 8 digits, which are random      3fa2b1c0
    a task, an actor or a group    those of its owner, and its number there  3fa2b1c0-17
    a result after the first       that of its task, and its index           3fa2b1c0-17.2

A short id depends on the id alone, so it is the same in every table and at every time. Two ids can
share one, and whoever looks one up must be ready for that (`util/state/names.py`).
"""

from __future__ import annotations

import re
from typing import NamedTuple

from shoal.model import ids

DIGITS = 8

# Some kinds of object are numbered from a multiple of 2**61. A letter stands for that.
_RANGE_BITS = 61
_RANGES = ("", *"abcdefg")
_NUMBERED = re.compile(r"([0-9a-f]{8})-([a-g]?)([0-9]{1,19})(?:\.([0-9]{1,10}))?")
# With IPv4 or IPv6 addresses. A process's id can be as long as an object's, but starts at random.
_IN_TEXT = re.compile(
    r"\b(?:(?P<numbered>[02468ace]0{5}[0-9a-f]{62}(?:[0-9a-f]{24})?)"
    r"|[0-9a-f]{28}(?:[0-9a-f]{16})?(?:[0-9a-f]{24})?)\b"
)


class Numbered(NamedTuple):
    """What the short id of an object says."""

    owner: str  # its short id
    number: int
    result: int

    def under(self, owner: ids.ProcessId) -> ids.ObjectId:
        return ids.object_id_format(owner).pack(self.number, self.result, owner)


def of_process(some_id: bytes) -> str:
    """Or of a node."""
    return some_id.hex()[:DIGITS]


def of_object(object_id: ids.ObjectId) -> str:
    """Or of a task, an actor or a group."""
    high, number = divmod(int.from_bytes(object_id[:8], "big"), 1 << _RANGE_BITS)
    text, index = (
        f"{of_process(ids.owner_of(object_id))}-{_RANGES[high]}{number}",
        ids.index_of(object_id),
    )
    return text if index in (0, ids.ACTOR_INDEX) else f"{text}.{index}"


def parse(text: str) -> Numbered | None:
    """None unless `of_object` could have written it."""
    if (match := _NUMBERED.fullmatch(text)) is None:
        return None
    number, index = int(match[3]), int(match[4] or 0)
    if number >> _RANGE_BITS or index >= ids.ACTOR_INDEX:
        return None
    return Numbered(match[1], _RANGES.index(match[2]) << _RANGE_BITS | number, index)


def shorten(text: str) -> str:
    """With each full id in it made short."""
    return _IN_TEXT.sub(
        lambda match: (
            of_object(bytes.fromhex(match[0])) if match["numbered"] else match[0][:DIGITS]
        ),
        text,
    )
