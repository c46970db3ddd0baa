"""Identifiers. Each one carries the address of the process that answers for it.

    node id     tag (6) | port for transfers (2) | port (2) | IP address (4 or 16)
    process id  tag (6) | port (2) | node id
    object id   task number (8) | index (4) | id of the owning process

So any holder of a reference can reach its owner, and tell which node it lives on, without a
lookup. A task's id is that of its first result, and an actor's or a placement group's id is an
object id of its creator. A job's id is its driver's process id.
"""

from __future__ import annotations

import builtins
import os
import socket
import struct

NodeId = bytes
ProcessId = bytes
ObjectId = bytes

ACTOR_INDEX = 2**32 - 1
# The size of Ray's ids, and of made-up ones. No real id has it, so these name no address.
RANDOM_ID_BYTES = 28

_PREFIX_BYTES = 8
_OBJECT_PREFIX_BYTES = 12
_IPV4_NODE_ID_BYTES = 14
_IPV6_NODE_ID_BYTES = 26


def new_node_id(ip: str, port: int, transfer_port: int = 0) -> NodeId:
    family = socket.AF_INET6 if ":" in ip else socket.AF_INET
    return os.urandom(6) + struct.pack(">HH", transfer_port, port) + socket.inet_pton(family, ip)


def new_process_id(node_id: NodeId, port: int) -> ProcessId:
    return os.urandom(6) + port.to_bytes(2, "big") + node_id


def is_node_id(some_id: bytes) -> bool:
    return len(some_id) in (_IPV4_NODE_ID_BYTES, _IPV6_NODE_ID_BYTES)


def is_object_id(some_id: bytes) -> bool:
    return is_node_id(some_id[_OBJECT_PREFIX_BYTES + _PREFIX_BYTES :])


def node_of(peer_id: bytes) -> NodeId:
    """The node of a process id, or a node id itself."""
    return peer_id if is_node_id(peer_id) else peer_id[_PREFIX_BYTES:]


def ip_of(peer_id: bytes) -> str:
    packed = node_of(peer_id)[10:]
    return socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed)


def port_of(peer_id: bytes) -> int:
    start = 8 if is_node_id(peer_id) else 6
    return int.from_bytes(peer_id[start : start + 2], "big")


def transfer_port_of(node_id: NodeId) -> int:
    return int.from_bytes(node_id[6:8], "big")


def object_id_format(owner: ProcessId) -> struct.Struct:
    """Packs (task number, index, owner) into an object id."""
    return struct.Struct(f">QI{len(owner)}s")


def owner_of(object_id: ObjectId) -> ProcessId:
    return object_id[_OBJECT_PREFIX_BYTES:]


def result_id(task_id: ObjectId, index: int) -> ObjectId:
    return task_id[:8] + index.to_bytes(4, "big") + task_id[_OBJECT_PREFIX_BYTES:]


def is_actor_id(object_id: ObjectId) -> bool:
    return index_of(object_id) == ACTOR_INDEX


def task_of(object_id: ObjectId) -> ObjectId:
    return result_id(object_id, 0)


def index_of(object_id: ObjectId) -> int:
    return int.from_bytes(object_id[8:_OBJECT_PREFIX_BYTES], "big")


def store_key(object_id: ObjectId, attempt: int) -> bytes:
    """Names one attempt's value in the stores: two attempts may give different bytes."""
    return attempt.to_bytes(4, "big") + object_id


def attempt_of_key(key: bytes) -> int:
    return int.from_bytes(key[:4], "big")


def object_of_key(key: bytes) -> ObjectId:
    return key[4:]


def owner_of_key(key: bytes) -> ProcessId:
    return owner_of(object_of_key(key))


def job_name(job_id: ProcessId) -> str:
    """The short form of a job's id that people see."""
    return job_id[:4].hex()


def log_stem(job_id: ProcessId, pid: int) -> str:
    """The name of a worker's logs, without its suffix."""
    return f"worker-{job_name(job_id)}-{pid}"


class Id:
    """An id as the public API shows it."""

    __slots__ = ("_binary",)

    def __init__(self, binary: bytes) -> None:
        if not isinstance(binary, bytes):
            raise TypeError(f"{type(self).__name__} takes bytes, not {type(binary).__name__}.")
        self._binary = binary

    @classmethod
    def from_binary(cls, binary: bytes) -> Id:
        return cls(binary)

    @classmethod
    def from_hex(cls, text: str) -> Id:
        return cls(bytes.fromhex(text))

    @classmethod
    def from_random(cls) -> Id:
        return cls(os.urandom(RANDOM_ID_BYTES))

    @classmethod
    def nil(cls) -> Id:
        return cls(b"")

    def is_nil(self) -> bool:
        return not self._binary

    def binary(self) -> bytes:
        return self._binary

    def hex(self) -> str:
        return self._binary.hex()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._binary == other._binary

    def __hash__(self) -> int:
        return hash(self._binary)

    def __reduce__(self) -> tuple[type[Id], tuple[bytes]]:
        return type(self), (self._binary,)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.hex()})"


class ActorID(Id):
    __slots__ = ()


class JobID(Id):
    __slots__ = ()

    @classmethod
    def from_int(cls, number: builtins.int) -> JobID:
        return cls(number.to_bytes(4, "little"))

    def int(self) -> builtins.int:
        return int.from_bytes(self._binary, "little")


class NodeID(Id):
    __slots__ = ()


class PlacementGroupID(Id):
    __slots__ = ()


class TaskID(Id):
    __slots__ = ()


class WorkerID(Id):
    __slots__ = ()
