"""The forms that an object's value takes between processes.

Plain `bytes` is the common case: a serialized value that is small and holds no reference.
"""

from msgspec import Struct

from shoal.model.ids import NodeId, ObjectId


class Stored(Struct, array_like=True, tag=1):
    """A value in the object stores. The first node holds the primary copy."""

    key: bytes
    size_bytes: int
    nodes: list[NodeId]
    refs: list[ObjectId] = []


class Inline(Struct, array_like=True, tag=2):
    """A small value with references inside."""

    data: bytes
    refs: list[ObjectId]


class Failed(Struct, array_like=True, tag=3):
    """A serialized exception, which `get` raises."""

    data: bytes
    refs: list[ObjectId] = []
    from_task: bool = False  # user code raised it
    dependent: str = ""  # the task that never ran, because its argument had this error
    origin: ObjectId = b""  # if it came through arguments, the task that failed first


Value = bytes | Stored | Inline | Failed
