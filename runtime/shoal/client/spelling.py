"""Requests to the head as they travel from outside: by names, which outlast the wire's versions."""

from __future__ import annotations

from msgspec import Raw, msgpack, structs

from shoal.model.settings import MAX_FRAME_BYTES
from shoal.model.version import VERSION
from shoal.wire.frames import encode
from shoal.wire.messages.head import Request

# On the dashboard's port. The body is MessagePack of what `spelt` returns.
HTTP_PATH = "/api/shoal/ask"

Spelt = tuple[str, dict[str, Raw]]


def spelt(request: Request) -> Spelt:
    """Defaults are left out, so that an older cluster refuses only what it would get wrong."""
    fields = {
        field.name: Raw(encode(value))
        for field in structs.fields(request)
        if (value := getattr(request, field.name)) != field.default
    }
    if (size_bytes := sum(map(len, fields.values()))) > MAX_FRAME_BYTES:
        raise ValueError(f"A request of {size_bytes} bytes is over {MAX_FRAME_BYTES}.")
    return type(request).__name__, fields


def read_request(name: str, fields: dict[str, Raw]) -> Request:
    too_old = f"The cluster runs Shoal {VERSION}, which is too old for this"
    if (kind := _kinds(Request).get(name)) in (None, Request):
        raise ValueError(f"{too_old}: it has no request {name}.")
    assert kind is not None
    types = {field.name: field.type for field in structs.fields(kind)}
    if unknown := fields.keys() - types.keys():
        raise ValueError(f"{too_old}: its {name} has no {', '.join(sorted(unknown))}.")
    return kind(**{each: msgpack.decode(data, type=types[each]) for each, data in fields.items()})


def _kinds(parent: type[Request]) -> dict[str, type[Request]]:
    kinds = {parent.__name__: parent}
    for child in parent.__subclasses__():
        kinds.update(_kinds(child))
    return kinds
