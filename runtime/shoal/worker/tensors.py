"""CPU torch tensors as out-of-band buffers. Imported only when one is met.

Torch's own pickling says what a parameter, a subclass or a sparse tensor is made of. In the end
that is plain tensors and storages, and only those are handled here. What arrives is what pickle
would give, except that a slice leaves behind the bulk of a storage that it does not show.

Clients of other releases load these pickles too. So where it can be, a step is `_load_tensor`,
which all of them have, or one of torch's own.
"""

from __future__ import annotations

from functools import partial
from math import prod
from operator import methodcaller
from pickle import PickleBuffer
from typing import Any

import torch

from shoal.model.settings import KIB
from shoal.worker.reductions import Reduced
from shoal.worker.tensor_memory import bytes_of, storage_of

_SLACK_BYTES = 4 * KIB  # as much as this beside or within a slice is not worth leaving out
_MOSTLY_GAPS = 4  # the ratio of a tensor's span to its elements

Sizes = tuple[int, ...]


def reduce_torch(value: Any) -> Any:
    cls = type(value)
    if cls is torch.Tensor:
        return _reduce_tensor(value)
    if cls is torch.TypedStorage:
        storage, dtype = value._untyped_storage, value.dtype  # `untyped()` warns
    elif cls is torch.UntypedStorage:
        storage, dtype = value, torch.uint8
    else:
        return NotImplemented
    if storage.device.type != "cpu":
        return NotImplemented
    untyped = Reduced(methodcaller("untyped_storage"), _flat(bytes_of(storage), torch.uint8, 1))
    return partial(torch.TypedStorage, wrap_storage=untyped, dtype=dtype, _internal=True), ()


def _reduce_tensor(tensor: Any) -> Any:
    plain = (
        tensor.is_cpu
        and tensor.layout == torch.strided
        and not (tensor.is_quantized or tensor.is_nested or vars(tensor))
        and not (tensor.requires_grad or tensor.is_conj() or tensor.is_neg())
    )
    if not plain:
        return NotImplemented
    dtype, shape, strides = tensor.dtype, tuple(tensor.shape), tensor.stride()
    memory, item_bytes = bytes_of(tensor.untyped_storage()), tensor.element_size()
    start, span_bytes = tensor.storage_offset() * item_bytes, _span(shape, strides) * item_bytes
    end = start + span_bytes
    if end > len(memory):  # its storage has been shrunk
        return NotImplemented
    slack_bytes = max(span_bytes, _SLACK_BYTES)
    first = 0 if start <= slack_bytes else start
    last = len(memory) if len(memory) - end <= slack_bytes else end
    layout = shape, strides, (start - first) // item_bytes
    if span_bytes > _MOSTLY_GAPS * tensor.numel() * item_bytes + _SLACK_BYTES:
        return _load_scattered, (_elements(tensor).contiguous(), last - first, dtype, *layout)
    data = memory[first:last]
    if 0 < span_bytes == last - first and strides == _dense_strides(shape):
        return _load_tensor, (PickleBuffer(data), dtype, shape)
    return methodcaller("as_strided_", *layout), (_flat(data, dtype, item_bytes),)


def _flat(data: memoryview, dtype: Any, item_bytes: int) -> Reduced:
    return Reduced(_load_tensor, PickleBuffer(data), dtype, (len(data) // item_bytes,))


def _dense_strides(shape: Sizes) -> Sizes:
    return tuple(prod(shape[index + 1 :]) for index in range(len(shape)))


def _span(shape: Sizes, strides: Sizes) -> int:
    """The number of elements from a tensor's first to its last."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def _elements(tensor: Any) -> Any:
    """A view of their bytes, since not every dtype can be copied, without `expand`'s repeats."""
    item_bytes = tensor.element_size()
    as_bytes = tensor.new_empty(0, dtype=torch.uint8).set_(
        tensor.untyped_storage(),
        tensor.storage_offset() * item_bytes,
        (*tensor.shape, item_bytes),
        (*(stride * item_bytes for stride in tensor.stride()), 1),
    )
    return as_bytes[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def _load_tensor(data: memoryview, dtype: Any, shape: Sizes) -> Any:
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage_of(data), 0, shape)


def _load_scattered(
    elements: Any, size_bytes: int, dtype: Any, shape: Sizes, strides: Sizes, offset: int
) -> Any:
    storage = elements.new_zeros(size_bytes).untyped_storage()
    tensor = elements.new_empty(0, dtype=dtype).set_(storage, offset, shape, strides)
    _elements(tensor).copy_(elements)
    return tensor
