"""What a node offers: what it was told, and otherwise what it finds."""

from __future__ import annotations

import os
from collections.abc import Mapping
from numbers import Real

from msgspec import Struct

from shoal.model.resources import (
    ACCELERATOR_LABEL,
    CPU,
    GPU,
    MEMORY,
    OBJECT_STORE_MEMORY,
    OPTION_FOR,
    UNIT,
    Capacity,
    Demand,
    to_amounts,
)
from shoal.node.cgroups import cpu_limit
from shoal.node.gpus import Gpu, accelerator_type, find_gpus
from shoal.node.memory_usage import memory_usage
from shoal.scheduling.capacity import amount_of
from shoal.scheduling.labels import check_labels

_OBJECT_STORE_SHARE = 0.3
_ACCELERATOR_PREFIX = "accelerator_type:"
_MAX_AMOUNT = (2**63 - 1) // UNIT  # amounts travel as 64-bit integers
_MAX_GPUS = 2**16


class Hardware(Struct, frozen=True):
    total: Capacity
    labels: dict[str, str]
    gpu_ids: list[str]
    gpu_models: list[str]  # empty strings where unknown
    gpu_memory_bytes: list[int]  # zeros where unknown
    object_store_bytes: int


def describe_hardware(
    num_cpus: float | None,
    num_gpus: int | None,
    memory_bytes: int | None,
    object_store_bytes: int | None,
    resources: Mapping[str, float],
    labels: Mapping[str, str],
    environ: Mapping[str, str] = os.environ,
    root: str = "/",
) -> Hardware:
    """None means "find out". `root` is where /proc and /sys are."""
    offered = _check_resources(resources)
    labels = check_labels(labels)
    offered[CPU] = _count_cpus(root) if num_cpus is None else _check_amount("num_cpus", num_cpus)

    _, limit_bytes = memory_usage(root)
    store_bytes = _size_object_store(object_store_bytes, limit_bytes)
    offered[OBJECT_STORE_MEMORY] = store_bytes
    if memory_bytes is None:
        offered[MEMORY] = limit_bytes - store_bytes
    else:
        offered[MEMORY] = int(_check_amount("memory", memory_bytes))

    gpus = find_gpus(None if num_gpus is None else _check_gpu_count(num_gpus), environ)
    offered[GPU] = len(gpus)
    if accelerator := _accelerator_of(labels, offered, gpus):
        labels.update(check_labels({ACCELERATOR_LABEL: accelerator}))
        offered.setdefault(_ACCELERATOR_PREFIX + accelerator, 1)

    return Hardware(
        total=Capacity(dict(to_amounts(offered)), [UNIT] * len(gpus)),
        labels=labels,
        gpu_ids=[gpu.id for gpu in gpus],
        gpu_models=[gpu.model for gpu in gpus],
        gpu_memory_bytes=[gpu.memory_bytes for gpu in gpus],
        object_store_bytes=store_bytes,
    )


def thread_variables(demand: Demand, environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """What to add to a worker's environment, so that its libraries keep to the CPUs it booked."""
    if "OMP_NUM_THREADS" in environ:
        return {}
    return {"OMP_NUM_THREADS": str(max(1, amount_of(demand.amounts, CPU) // UNIT))}


def _count_cpus(root: str) -> float:
    allowed = len(os.sched_getaffinity(0))
    return min(allowed, cpu_limit(root) or allowed)


def _size_object_store(asked: int | None, limit_bytes: int) -> int:
    if asked is None:
        return int(limit_bytes * _OBJECT_STORE_SHARE)
    size_bytes = int(_check_amount("object_store_memory", asked))
    if not 0 < size_bytes <= limit_bytes:
        raise ValueError(
            f"object_store_memory must be between 1 and this node's {limit_bytes} bytes "
            f"of memory, not {asked!r}."
        )
    return size_bytes


def _accelerator_of(labels: dict[str, str], offered: dict[str, float], gpus: list[Gpu]) -> str:
    if ACCELERATOR_LABEL in labels:
        return labels[ACCELERATOR_LABEL]
    for name, amount in offered.items():
        if amount and name.startswith(_ACCELERATOR_PREFIX):
            return name.removeprefix(_ACCELERATOR_PREFIX)
    # With mixed models, work that asks for one of them could get another.
    types = {accelerator_type(gpu.model) for gpu in gpus if gpu.model}
    return types.pop() if len(types) == 1 else ""


def _check_resources(resources: Mapping[str, float]) -> dict[str, float]:
    if not isinstance(resources, Mapping):
        raise TypeError(f"resources must be a dict, not {type(resources).__name__}.")
    for name in resources:
        if not isinstance(name, str):
            raise TypeError(f"The resource name {name!r} must be a string.")
        if not name:
            raise ValueError("A resource's name must not be empty.")
        if name in OPTION_FOR:
            raise ValueError(f"Set {name!r} with {OPTION_FOR[name]}, not in resources.")
    return {name: _check_amount(f"resources[{name!r}]", value) for name, value in resources.items()}


def _check_gpu_count(value: object) -> int:
    count = _check_amount("num_gpus", value)
    if count != int(count) or count > _MAX_GPUS:
        raise ValueError(
            f"A node's num_gpus must be a whole number up to {_MAX_GPUS}, not {value}."
        )
    return int(count)


def _check_amount(option: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{option} must be a number, not {value!r}.")
    if value < 0 or not value <= _MAX_AMOUNT:  # NaN fails every comparison
        raise ValueError(f"{option} must be between 0 and {_MAX_AMOUNT}, not {value!r}.")
    amount = float(value)
    if 0 < amount < 1 / UNIT:
        raise ValueError(f"{option} must be 0 or at least {1 / UNIT}, not {value!r}.")
    return amount
