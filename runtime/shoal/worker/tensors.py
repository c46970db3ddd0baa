"""CPU torch tensors as out-of-band buffers. Imported only when one is met."""

from __future__ import annotations

import pickle
import sys
from typing import Any

import torch


def reduce_tensor(tensor: Any) -> Any:
    plain = (
        tensor.device.type == "cpu"
        and tensor.layout == torch.strided
        and not (tensor.requires_grad or tensor.is_quantized or tensor.is_nested or vars(tensor))
        and tensor.numel() > 0
    )
    if not plain:
        return NotImplemented
    dense = tensor.resolve_conj().resolve_neg().contiguous()
    as_bytes = dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy()
    return _load_tensor, (pickle.PickleBuffer(as_bytes), tensor.dtype, tuple(tensor.shape))


def _load_tensor(data: memoryview, dtype: Any, shape: tuple[int, ...]) -> Any:
    # Torch has no read-only tensors, so a write must land on a private copy of its page.
    memory = _private_view(data) or bytearray(data)
    return torch.frombuffer(memory, dtype=torch.uint8).view(dtype).reshape(shape)


def _private_view(data: memoryview) -> memoryview | None:
    if "shoal.store.mapping" not in sys.modules:  # as in a client, which need not be on Linux
        return None
    from shoal.store.client import private_view

    return private_view(data)
