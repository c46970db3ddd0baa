"""Torch's CPU storages as buffers, and buffers as storages. Imported only when one is met."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

import torch

from shoal.model.raw_memory import view_at
from shoal.worker.writable import map_privately

_WORD_BYTES = ctypes.sizeof(ctypes.c_void_p)
_HEAD_WORDS = 10  # of a `c10::StorageImpl`, which is longer in every release
_SAMPLE_BYTES = 4321


def bytes_of(storage: Any) -> memoryview:
    """Keeps the storage alive. `Tensor.numpy` would stop it from ever being resized."""
    if not (size_bytes := storage.nbytes()):
        return memoryview(b"")
    return view_at(storage.data_ptr(), size_bytes, storage)


def storage_of(data: memoryview) -> Any:
    """A storage that can do all that one of torch's own can. Writes do not reach `data`."""
    if (view := map_privately(data)) is not None:
        storage = _borrow(view)
        if _let_grow(storage):
            return storage
    storage = torch.UntypedStorage(len(data), device="cpu")
    if data:
        bytes_of(storage)[:] = data
    return storage


def _borrow(memory: memoryview | bytearray) -> Any:
    return torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()


def _let_grow(storage: Any) -> bool:
    """Give a storage of borrowed memory an allocator, so that `resize_` moves it to its own.

    Torch does that for C++ callers (`TensorMaker::resizeable_storage`), but has no Python name for
    it. So the two fields are set in place. False if they cannot be found, or it has no effect.
    """
    if (fields := _find_fields()) is None:
        return False
    flag_offset, allocator_word, allocator = fields
    _head_of(storage)[allocator_word] = allocator
    ctypes.c_bool.from_address(storage._cdata + flag_offset).value = True
    return bool(storage.resizable())


@cache
def _find_fields() -> tuple[int, int, int] | None:
    """The place of `resizable_`, and the place and value of `allocator_`.

    They follow the size, and are all that differs there between an own storage and a borrowed one.
    """
    samples = torch.UntypedStorage(_SAMPLE_BYTES, device="cpu"), _borrow(bytearray(_SAMPLE_BYTES))
    own, borrowed = (list(_head_of(sample)) for sample in samples)
    if _SAMPLE_BYTES not in own[:-2] or borrowed[size := own.index(_SAMPLE_BYTES)] != _SAMPLE_BYTES:
        return None
    flag_offset = (size + 1) * _WORD_BYTES + 1
    flags = [ctypes.string_at(sample._cdata + flag_offset, 1) for sample in samples]
    words = [word for word in range(size + 2, _HEAD_WORDS) if own[word] and not borrowed[word]]
    if flags != [b"\1", b"\0"] or len(words) != 1:
        return None
    return flag_offset, words[0], own[words[0]]


def _head_of(storage: Any) -> Any:
    return (ctypes.c_size_t * _HEAD_WORDS).from_address(storage._cdata)
