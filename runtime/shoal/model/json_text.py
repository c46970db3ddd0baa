"""Reads the JSON that users write. A repeated key is an error."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any


def read_json(data: str | bytes) -> Any:
    """Raises ValueError, whose text follows the name of where `data` came from."""
    try:
        # As bytes, since only there does `json` pass over a byte order mark.
        value = json.loads(
            data.encode() if isinstance(data, str) else data, object_pairs_hook=without_repeats
        )
        # `json` lets through NaN and half a surrogate pair, which nothing after it takes.
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except _RepeatedKey:
        raise
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON: {error}") from None
    return value


class _RepeatedKey(ValueError):
    pass


def without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise _RepeatedKey(f"the key {key!r} appears twice")
        mapping[key] = value
    return mapping
