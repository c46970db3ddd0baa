import itertools
from types import SimpleNamespace

import pytest

from fake_nvml import GIB, card, install_gpus
from shoal.model.resources import Capacity, NodeInfo
from shoal.node import usage
from shoal.wire.reports import GpuUsage


def test_a_pod_s_cpu_use_is_a_share_of_its_limit(monkeypatch):
    clock, used_s = itertools.count(0, 10), iter([100.0, 101.0, 106.0])
    time = SimpleNamespace(monotonic=lambda: next(clock), sleep=lambda _: None, time=float)
    monkeypatch.setattr(usage, "time", time)
    monkeypatch.setattr(usage, "cpu_limit", lambda: 0.5)
    monkeypatch.setattr(usage, "cpu_seconds", lambda: next(used_s))
    sampler = usage.Sampler(NodeInfo(b"", Capacity()))
    first, second = sampler.sample(), sampler.sample()
    assert (first.cpus, first.cpu_percent, second.cpu_percent) == (0.5, pytest.approx(20), 100)


def test_each_of_the_node_s_gpus_is_sampled(monkeypatch, tmp_path):
    install_gpus(monkeypatch, tmp_path, [card("GPU-aa11", use=70), card("GPU-bb22", use=5)])
    node = NodeInfo(b"", Capacity(), gpu_ids=["1"], gpu_models=["A100"])
    assert usage.Sampler(node).sample().gpus == [GpuUsage("1", "A100", 5, 10 * GIB, 40 * GIB)]
