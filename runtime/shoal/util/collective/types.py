"""The choices that a collective group offers."""

from __future__ import annotations

from enum import Enum


class Backend(str, Enum):
    NCCL = "NCCL"
    GLOO = "GLOO"

    @classmethod
    def _missing_(cls, value: object) -> Backend:
        name = str(value).upper().removeprefix("TORCH_")
        if name not in cls.__members__:
            raise ValueError(f"There is no backend {value!r}. Use 'gloo' or 'nccl'.")
        return cls[name]


class ReduceOp(Enum):
    SUM = 0
    PRODUCT = 1
    MIN = 2
    MAX = 3
