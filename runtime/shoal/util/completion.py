"""Results in the order in which they finish."""

from __future__ import annotations

import sys
import time
import warnings
from collections.abc import Iterable, Iterator, Sized
from itertools import islice
from typing import Any

from shoal.api import get, wait
from shoal.remote_function import RemoteFunction
from shoal.worker.object_ref import ObjectRef

_BAR_CHARS = 30
_REDRAW_S = 0.1


def as_completed(
    refs: Iterable[ObjectRef[Any]],
    *,
    chunk_size: int = 10,
    yield_obj_refs: bool = False,
    progress: bool | str = False,
    **kwargs: Any,
) -> Iterator[Any]:
    """Yield each value as soon as it is ready, or with `yield_obj_refs` its reference.

    `chunk_size` is the most that one `wait` takes, and `kwargs` go to `wait`. `progress` draws a
    bar on stderr; a string is its label.
    """
    _check(chunk_size, kwargs)
    pending = list(refs)
    results = _results(iter(pending), None, chunk_size, yield_obj_refs, kwargs)
    return _with_bar(results, len(pending), progress) if progress else results


def map_unordered(
    fn: RemoteFunction[Any],
    items: Iterable[Any],
    *,
    backpressure_size: int | None = 100,
    chunk_size: int = 10,
    yield_obj_refs: bool = False,
    progress: bool | str = False,
    **kwargs: Any,
) -> Iterator[Any]:
    """`as_completed` of `fn.remote(item)`, with at most `backpressure_size` calls unfinished."""
    _check(chunk_size, kwargs)
    if backpressure_size is not None and backpressure_size < 1:
        raise ValueError(f"backpressure_size must be positive or None, not {backpressure_size}.")
    results = _results(map(fn.remote, items), backpressure_size, chunk_size, yield_obj_refs, kwargs)
    total = len(items) if isinstance(items, Sized) else None
    return _with_bar(results, total, progress) if progress else results


def _check(chunk_size: int, wait_options: dict[str, Any]) -> None:
    if chunk_size < 1:
        raise ValueError(f"chunk_size must be 1 or more, not {chunk_size}.")
    if "num_returns" in wait_options:
        raise ValueError("Use chunk_size in place of num_returns.")
    if wait_options.get("timeout") is not None:
        warnings.warn("The option timeout has no effect: every result is waited for.", stacklevel=3)


def _results(
    refs: Iterator[ObjectRef[Any]],
    window: int | None,
    chunk_size: int,
    yield_obj_refs: bool,
    wait_options: dict[str, Any],
) -> Iterator[Any]:
    pending = list(islice(refs, window))
    while pending:
        # Waiting for a whole chunk would hold back results that are ready.
        wanted = min(chunk_size, len(pending))
        ready, pending = wait(pending, num_returns=wanted, **{**wait_options, "timeout": 0})
        if not ready:
            ready, pending = wait(pending, **wait_options)
        pending += islice(refs, len(ready))
        for ref in ready:
            yield ref if yield_obj_refs else get(ref)


def _with_bar(results: Iterator[Any], total: int | None, label: bool | str) -> Iterator[Any]:
    prefix = f"{label} " if isinstance(label, str) else ""
    started_at = drawn_at = time.monotonic()
    done = 0

    def draw(end: str = "") -> None:
        count = str(done)
        if total:
            filled = "#" * min(_BAR_CHARS, _BAR_CHARS * done // total)
            count = f"[{filled:<{_BAR_CHARS}}] {done}/{total}"
        elapsed_s = time.monotonic() - started_at
        print(f"\r{prefix}{count} {elapsed_s:.0f}s", end=end, file=sys.stderr, flush=True)

    draw()
    try:
        for result in results:
            done += 1
            if time.monotonic() - drawn_at >= _REDRAW_S:
                drawn_at = time.monotonic()
                draw()
            yield result
    finally:
        draw("\n")
