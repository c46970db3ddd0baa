"""Steps that a pickle takes as it is loaded. Stored pickles name these."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Reduced:
    """Is pickled as the call of a function, and so is loaded as its result."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._reduction = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduction


def nth(index: int, *values: Any) -> Any:
    """The others are there for what pickling or loading them does."""
    return values[index]
