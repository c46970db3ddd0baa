"""What the bodies of questions and reports hold. Loaded only when someone asks."""

from msgspec import Struct


class GpuUsage(Struct):
    id: str
    model: str
    percent: float
    memory_used_bytes: int
    memory_bytes: int


class Usage(Struct):
    time: float
    cpus: float
    cpu_percent: float
    memory_used_bytes: int
    memory_bytes: int
    gpus: list[GpuUsage]
