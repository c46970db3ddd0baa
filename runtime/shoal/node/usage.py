"""What the node's CPUs, memory and GPUs are doing. A sample can block, so take it off the loop."""

from __future__ import annotations

import os
import threading
import time

import psutil

from shoal.model.resources import NodeInfo
from shoal.node.cgroups import cpu_limit, cpu_seconds
from shoal.node.gpus import sample_gpus
from shoal.node.memory_usage import memory_usage
from shoal.wire.reports import GpuUsage, Usage

# CPU time is counted in ticks, so over a shorter span than this it is mostly noise.
_SHORTEST_SPAN_S = 0.1


class Sampler:
    def __init__(self, node: NodeInfo) -> None:
        self._node = node
        self._lock = threading.Lock()
        self._last: tuple[float, float] | None = None
        self._cpu_percent = 0.0

    def sample(self) -> Usage:
        """CPU use is the mean since the last sample."""
        with self._lock:
            cpus = self._sample_cpus()
            node, samples = self._node, sample_gpus(self._node.gpu_ids)
            models = dict(enumerate(node.gpu_models))
            gpus = [
                GpuUsage(gpu_id, models.get(index, ""), *samples[index])
                for index, gpu_id in enumerate(node.gpu_ids)
            ]
            return Usage(time.time(), cpus, self._cpu_percent, *memory_usage(), gpus)

    def _sample_cpus(self) -> float:
        if self._last is None:
            self._last = time.monotonic(), _cpu_time()[0]
            time.sleep(_SHORTEST_SPAN_S)
        (then, before_s), now, (busy_s, cpus) = self._last, time.monotonic(), _cpu_time()
        if now - then >= _SHORTEST_SPAN_S:
            self._last = now, busy_s
            self._cpu_percent = min(
                max(100 * (busy_s - before_s) / (now - then) / cpus, 0.0), 100.0
            )
        return cpus


def _cpu_time() -> tuple[float, float]:
    """Seconds of CPU used so far, and how many CPUs there are to use."""
    if (limit := cpu_limit()) is not None and (used_s := cpu_seconds()) is not None:
        return used_s, min(limit, os.cpu_count() or 1)
    times = psutil.cpu_times()
    return times.user + times.nice + times.system + times.irq + times.softirq, os.cpu_count() or 1
