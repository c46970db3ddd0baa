"""A profile that the process takes of itself, where py-spy may not read it.

It sees the other threads only when they give up the GIL, so it misses some of a long native call.
"""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from shoal.wire.stacks import Frame, Sampling
from shoal.worker.introspection.threads import current_frames, outermost_first, plain

_MAX_STACKS = 20_000
_THREAD_CPU_CLOCK = 6
# A thread is on a CPU if it has used one for this share of the time since the last sample.
_BUSY_SHARE = 0.1

Stacks = list[tuple[list[Frame], int]]


def start(order: Sampling, done: Callable[[Stacks], object]) -> None:
    """`done` is called on another thread."""
    threading.Thread(target=lambda: done(_sample(order)), name="shoal-sampler", daemon=True).start()


def _sample(order: Sampling) -> Stacks:
    counts: Counter[tuple[Frame, ...]] = Counter()
    period_s, last = 1 / order.rate_hz, time.monotonic()
    ends_at, used = last + order.duration_s, _cpu_times()
    while last < ends_at:
        time.sleep(max(min(last + period_s, ends_at) - time.monotonic(), 0.0))
        now, stacks = time.monotonic(), _stacks()
        if order.on_cpu:
            before, used, least_s = used, _cpu_times(), _BUSY_SHARE * (now - last)
            stacks = {
                k: v for k, v in stacks.items() if used.get(k, 0) - before.get(k, 0) > least_s
            }
        for stack in stacks.values():
            if stack in counts or len(counts) < _MAX_STACKS:
                counts[stack] += max(round((now - last) / period_s), 1)  # for those that it missed
        last = now
    return [(list(stack), count) for stack, count in counts.items()]


def _stacks() -> dict[int, tuple[Frame, ...]]:
    frames = current_frames()
    del frames[threading.get_ident()]
    return {ident: tuple(plain(outermost_first(frame))) for ident, frame in frames.items()}


def _cpu_times() -> dict[int, float]:
    """By Linux's ids for their clocks: `pthread_getcpuclockid` can crash on an ended thread."""
    times = {}
    for thread in threading.enumerate():
        if thread.ident and thread.native_id:
            with suppress(OSError):
                times[thread.ident] = time.clock_gettime(~thread.native_id << 3 | _THREAD_CPU_CLOCK)
    return times
