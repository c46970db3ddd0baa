"""What users give the head to keep is on its disk, and not in its memory."""

import io
import re
from pathlib import Path

import pytest

import shoal
from shoal.environments.packages import Packages
from shoal.experimental.internal_kv import _internal_kv_get, _internal_kv_put
from shoal.lifecycle import connected
from shoal.model.settings import KIB, MIB
from steering import eventually, head_process

KEPT_MIB = 80


def peak_mib(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / KIB


def upload():
    Packages(connected().ask).put("a.zip", io.BytesIO(bytes(KEPT_MIB * MIB)))
    assert sum(map(len, Packages(connected().ask).read("a.zip"))) == KEPT_MIB * MIB


def small_values():
    for number in range(KEPT_MIB * 10):
        _internal_kv_put(str(number), bytes(MIB // 10))


def actors():
    def start(self, data):
        self.data = data

    for number in range(KEPT_MIB // 2):
        members = {"weights": bytes([number]) * MIB, "__init__": start}
        kind = shoal.remote(type("Heavy", (), members))
        options = {"lifetime": "detached", "max_restarts": 1, "resources": {"absent": 1}}
        kind.options(name=str(number), **options).remote(bytes(MIB))


@pytest.mark.parametrize("keep", [upload, small_values, actors])
def test_the_head_does_not_grow_with_what_it_keeps_nor_when_it_restarts(cluster, keep):
    node = cluster.add_node()
    shoal.init(cluster.address, namespace="kept")
    limit_mib = peak_mib(first := head_process(node)) + KEPT_MIB / 2
    keep()
    _internal_kv_put("last", "kept")
    assert peak_mib(first) < limit_mib
    first.kill()
    second = eventually(lambda: (found := head_process(node)) != first and found)
    assert _internal_kv_get("last") == b"kept"
    assert peak_mib(second) < limit_mib
