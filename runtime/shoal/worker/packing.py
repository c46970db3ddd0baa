"""A call's code and arguments as they travel, and their limits, for a driver and a client alike."""

from __future__ import annotations

from collections.abc import Iterable
from hashlib import blake2b
from operator import length_hint
from pickle import dumps
from typing import Any, NamedTuple, Protocol

from shoal.model.settings import (
    MAX_ACTOR_BYTES,
    MAX_INLINE_ARGS_BYTES,
    MAX_INLINE_CODE_BYTES,
    MAX_REFERENCE_ARGUMENTS,
)
from shoal.model.specs import ALL_ARGUMENTS, ActorSpec
from shoal.model.values import Inline
from shoal.worker.object_ref import ObjectRef
from shoal.worker.reading import check_own
from shoal.worker.serialization import PLAIN_TYPES, Serialized, serialize

# A call's arguments without their top-level references; the entries of those, each with its
# position or keyword; and every reference that the call needs alive. Not a NamedTuple, for speed.
Packed = tuple[bytes | Inline, list[tuple[int | str, Any]], list[ObjectRef[Any]]]

_are_plain = PLAIN_TYPES.issuperset


class PackedCode(NamedTuple):
    id: bytes
    inline: Inline | None  # None if it is large: then it is the value of the only one of `refs`
    refs: list[ObjectRef[Any]]


class Putter(Protocol):
    """The objects of the connection that makes the call."""

    def put_serialized(self, serialized: Serialized, inline_bytes: int) -> ObjectRef[Any]: ...


def serialize_for(value: object, what: str) -> Serialized:
    try:
        return serialize(value)
    except Exception as error:
        raise TypeError(
            f"Could not serialize {what}: {error}. "
            "shoal.util.inspect_serializability shows which part cannot be pickled."
        ) from error


def pack_code(objects: Putter, target: object, name: str, inline: bool) -> PackedCode:
    """A function or a class. An actor's is `inline`, because the head keeps it."""
    serialized = serialize_for(target, name)
    if inline and serialized.size_bytes > MAX_ACTOR_BYTES:
        raise ValueError(
            f"{name} is {serialized.size_bytes} bytes when serialized, over the limit of "
            f"{MAX_ACTOR_BYTES}. Pass the large value that it captures as an argument."
        )
    digest = blake2b(digest_size=16)
    for _, part in serialized.parts:
        digest.update(part)
    if inline or serialized.size_bytes <= MAX_INLINE_CODE_BYTES:
        value = Inline(serialized.to_bytes(), serialized.ref_ids())
        return PackedCode(digest.digest(), value, serialized.refs)
    return PackedCode(digest.digest(), None, [objects.put_serialized(serialized, 0)])


def pack(
    objects: Putter,
    name: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    inline_bytes: int = MAX_INLINE_ARGS_BYTES,
) -> Packed:
    """Arguments of more than `inline_bytes` are put in the store, all as one value."""
    refs: list[ObjectRef[Any]] = []
    dependencies: list[tuple[int | str, Any]] = []
    if ObjectRef in map(type, args):
        args = tuple(_take_refs(enumerate(args), list(args), refs, dependencies))
    if kwargs and ObjectRef in map(type, kwargs.values()):
        "".join(kwargs).encode()  # such keywords travel as text: fail here if they cannot
        kwargs = _take_refs(kwargs.items(), kwargs.copy(), refs, dependencies)
    if refs:
        if len(refs) > MAX_REFERENCE_ARGUMENTS:
            raise ValueError(
                f"{name} was given {len(refs)} references as arguments, over the limit of "
                f"{MAX_REFERENCE_ARGUMENTS}. Pass them in a list, and get them there."
            )
        own: object = objects
        for ref in refs:
            if ref._objects is not own:
                check_own(objects, refs)
    whole: object = args
    if kwargs:
        whole, args = [args, kwargs], (*args, *kwargs.values())
    # Lengths first: `dumps` would copy a long string only to show that it must go to the store.
    if _are_plain(map(type, args)) and sum(map(length_hint, args)) <= inline_bytes:
        if len(data := dumps(whole, 5)) <= inline_bytes:
            return data, dependencies, refs
    serialized = serialize_for(whole, f"the arguments of {name}")
    if serialized.size_bytes <= inline_bytes:
        return serialized.to_inline(), dependencies, refs + serialized.refs
    stored = objects.put_serialized(serialized, 0)
    return b"", [(ALL_ARGUMENTS, stored._entry), *dependencies], [stored, *refs]


def pack_for_actor(
    objects: Putter, spec: ActorSpec, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Packed:
    inline_bytes = MAX_ACTOR_BYTES if spec.outlives_its_arguments else MAX_INLINE_ARGS_BYTES
    return pack(objects, spec.class_name, args, kwargs, inline_bytes)


def _take_refs(
    items: Iterable[tuple[Any, Any]],
    copy: Any,
    refs: list[ObjectRef[Any]],
    dependencies: list[tuple[int | str, Any]],
) -> Any:
    """Move the references out of `copy`, which is a list or a dict of the same items."""
    for place, arg in items:
        if type(arg) is ObjectRef:
            copy[place] = None
            refs.append(arg)
            dependencies.append((place, arg._entry))
    return copy
