"""Torch tensors in channels. Torch is imported only by `register_custom_serializer`.

Dense CPU tensors of any dtype need nothing from here: they always travel as raw bytes.
"""

from __future__ import annotations

from typing import Any

from shoal.bound_calls.node import check_transport
from shoal.experimental.channel.shared_memory_channel import SharedMemoryType
from shoal.util.serialization import register_serializer


class TorchTensorType(SharedMemoryType):
    def __init__(
        self,
        transport: str | None = "auto",
        device: str = "default",
        _static_shape: bool = False,
        _direct_return: bool = False,
    ) -> None:
        """The last two are promises about the values, which shared memory has no need of."""
        super().__init__()
        check_transport(transport, device)

    def register_custom_serializer(self) -> None:
        """From now on this process sends a tensor's data alone, without its autograd state."""
        import torch

        register_serializer(torch.Tensor, serializer=_take_apart, deserializer=_put_together)


class _Data:
    """Reduces a tensor without meeting the custom serializer again."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __reduce__(self) -> Any:
        from shoal.worker.tensors import reduce_torch

        reduction = reduce_torch(self._tensor)
        return self._tensor.__reduce_ex__(5) if reduction is NotImplemented else reduction


def _take_apart(tensor: Any) -> tuple[_Data, str]:
    return _Data(tensor.detach().cpu()), tensor.device.type


def _put_together(parts: tuple[Any, str]) -> Any:
    tensor, device = parts
    return tensor if device == "cpu" else tensor.to(device)
