"""A stand-in for the `pynvml` module and the driver's device files."""

import sys
from types import SimpleNamespace

GIB = 2**30


def card(uuid, name="NVIDIA A100-SXM4-40GB", total=40 * GIB, instances=None, use=0):
    """`instances` turns MIG on, and has None for an empty slot. `use=None` cannot be sampled."""
    return SimpleNamespace(uuid=uuid, name=name, total=total, instances=instances, use=use)


class FakeNvml:
    class NVMLError(Exception):
        pass

    def __init__(self, cards):
        self.cards = cards
        self.users = 0
        self.starts = True

    def _known(self, value):
        if value is None:
            raise self.NVMLError("Not Supported")
        return value

    def nvmlInit(self):
        self.users += self._known(self.starts)

    def nvmlShutdown(self):
        self.users -= 1

    def nvmlDeviceGetCount(self):
        return len(self.cards)

    def nvmlDeviceGetHandleByIndex(self, index):
        return self._known(self.cards[index])

    def nvmlDeviceGetName(self, handle):
        return handle.name

    def nvmlDeviceGetUUID(self, handle):
        return handle.uuid

    def nvmlDeviceGetMemoryInfo(self, handle):
        return SimpleNamespace(total=handle.total, used=handle.total // 4)

    def nvmlDeviceGetUtilizationRates(self, handle):
        return SimpleNamespace(gpu=self._known(handle.use))

    def nvmlDeviceGetMigMode(self, handle):
        self._known(handle.instances)
        return [1, 1]

    def nvmlDeviceGetMaxMigDeviceCount(self, handle):
        return len(handle.instances)

    def nvmlDeviceGetMigDeviceHandleByIndex(self, handle, slot):
        return self._known(handle.instances[slot])

    def nvmlDeviceGetGpuInstanceId(self, handle):
        return handle.total // GIB

    def nvmlDeviceGetComputeInstanceId(self, handle):
        return 0


def install_gpus(monkeypatch, directory, cards):
    """With no cards, there is no driver either."""
    for name in ["ctl", "-uvm", *range(len(cards))] if cards else []:
        (directory / f"nvidia{name}").touch()
    nvml = FakeNvml(cards)
    monkeypatch.setattr("shoal.node.gpus.DEVICE_DIR", str(directory))
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    return nvml
