"""Channels: values from one writer to many readers, through memory that is used again and again."""

from shoal.experimental.channel.context import ChannelContext
from shoal.experimental.channel.interface import ChannelInterface
from shoal.experimental.channel.local_channels import (
    CachedChannel,
    CompositeChannel,
    IntraProcessChannel,
)
from shoal.experimental.channel.shared_memory_channel import (
    BufferedSharedMemoryChannel,
    Channel,
    SharedMemoryType,
)
from shoal.experimental.channel.torch_tensor_type import TorchTensorType

__all__ = [
    "BufferedSharedMemoryChannel",
    "CachedChannel",
    "Channel",
    "ChannelContext",
    "ChannelInterface",
    "CompositeChannel",
    "IntraProcessChannel",
    "SharedMemoryType",
    "TorchTensorType",
]
