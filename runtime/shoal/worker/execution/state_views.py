"""Arrays and tensors of a moving actor's state that are views of the same memory.

Pickle would make a copy of each, and a write to one would no longer show in the others. So each
view names its memory, which is pickled once.

Only an array that is an object's attribute counts, or an item of one that is a plain container. In
a pandas object none does: frames share memory only until one is written to, and pickle does not
keep their record of that.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

_SEQUENCES = (list, tuple)
_FEW = 16


class Views:
    def __init__(self) -> None:
        self._array: Any = getattr(sys.modules.get("numpy"), "ndarray", None)
        self._torch: Any = sys.modules.get("torch")
        self._tensors = (self._torch.Tensor, self._torch.nn.Parameter) if self._torch else ()
        self._views: dict[int, Any] = {}  # by `id`, and kept so that it stays theirs
        self._seen: dict[int, Any] = {}  # likewise, containers, which many objects may share
        self._storages: dict[int, Any] = {}  # each as a tensor of bytes

    def note(self, attributes: Iterable[Any]) -> None:
        """Before they are pickled."""
        for whole in attributes if self._array else ():
            cls = type(whole)
            items = whole.values() if cls is dict else whole if cls in _SEQUENCES else (whole,)
            if id(whole) in self._seen:
                continue
            if len(items) > _FEW:
                self._seen[id(whole)] = whole
            if self._array in map(type, items):
                self._views.update((id(a), a) for a in items if type(a) is self._array)

    def reduce(self, value: Any) -> Any:
        if (cls := type(value)) is self._array:
            return _reduce_array(value) if id(value) in self._views else NotImplemented
        if issubclass(cls, self._tensors):
            return self._reduce_tensor(value) if value.is_leaf else NotImplemented
        if cls.__dictoffset__ and not f"{cls.__module__}.".startswith("pandas."):
            with suppress(Exception):  # a proxy may have another's, or none
                self.note(list(object.__getattribute__(value, "__dict__").values()))
        return NotImplemented

    def _reduce_tensor(self, tensor: Any) -> Any:
        """With its gradient, which pickle drops: one call may compute it and the next apply it."""
        torch = self._torch
        if not self._is_plain(tensor):
            if tensor.grad is None:
                return NotImplemented
            return *tensor.__reduce_ex__(5), (tensor.grad.detach(), {}), None, None, fill_tensor
        storage = tensor.untyped_storage()
        if (memory := self._storages.get(key := storage._cdata)) is tensor:
            return NotImplemented
        if memory is None:
            memory = self._storages[key] = tensor.new_empty(0, dtype=torch.uint8).set_(storage)
        layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        args = memory, tensor.dtype, layout, type(tensor) is not torch.Tensor, tensor.requires_grad
        gradient = None if tensor.grad is None else tensor.grad.detach()
        return view_tensor, args, (gradient, vars(tensor)), None, None, fill_tensor

    def _is_plain(self, tensor: Any) -> bool:
        return (
            type(tensor) in self._tensors
            and tensor.layout == self._torch.strided
            and (tensor.is_cpu or tensor.is_cuda)
            and not (tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
            and tensor.untyped_storage().nbytes() > 0
        )


def _reduce_array(array: Any) -> Any:
    whole = array
    while type(whole.base) is type(array):
        whole = whole.base
    flags = whole.flags
    if whole is array or whole.dtype.kind in "OT" or whole.dtype.hasobject or not array.size:
        return NotImplemented
    if not (flags.writeable and (flags.c_contiguous or flags.f_contiguous)):
        return NotImplemented
    offset = array.ctypes.data - whole.ctypes.data
    layout = array.shape, array.dtype, offset, array.strides, array.flags.writeable
    return view_array, (whole, *layout)


# The steps that the pickle takes as it is loaded


def view_array(
    whole: Any, shape: Any, dtype: Any, offset: int, strides: Any, is_writable: bool
) -> Any:
    view = type(whole)(shape, dtype, whole.ravel("K").view("u1"), offset, strides)
    view.flags.writeable = is_writable
    return view


def view_tensor(
    memory: Any, dtype: Any, layout: Any, is_parameter: bool, requires_grad: bool
) -> Any:
    view = memory.new_empty(0, dtype=dtype).set_(memory.untyped_storage(), *layout)
    if is_parameter:
        return sys.modules["torch"].nn.Parameter(view, requires_grad)
    return view.requires_grad_(requires_grad)


def fill_tensor(tensor: Any, state: tuple[Any, dict[str, Any]]) -> None:
    tensor.grad, attributes = state
    vars(tensor).update(attributes)
