"""The serialization context of Ray's worker."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shoal.util.serialization import deregister_serializer, register_serializer
from shoal.worker.serialization import Serialized, custom_reducers, serialize


class SerializedObject:
    def __init__(self, serialized: Serialized) -> None:
        self.total_bytes = serialized.size_bytes
        self.to_bytes = serialized.to_bytes


class SerializationContext:
    """What is registered here holds for calls, for objects and for `ray.cloudpickle`."""

    def serialize(self, value: object) -> SerializedObject:
        return SerializedObject(serialize(value))

    def _register_cloudpickle_reducer(self, cls: type, reducer: Callable[[Any], Any]) -> None:
        custom_reducers[cls] = reducer

    def _unregister_cloudpickle_reducer(self, cls: type) -> None:
        deregister_serializer(cls)

    def _register_cloudpickle_serializer(
        self,
        cls: type,
        custom_serializer: Callable[[Any], Any],
        custom_deserializer: Callable[[Any], Any],
    ) -> None:
        register_serializer(cls, serializer=custom_serializer, deserializer=custom_deserializer)


StandaloneSerializationContext = SerializationContext  # Shoal's needs no cluster
