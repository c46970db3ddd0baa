"""Small values kept by the head, for every job in the cluster. The names are Ray's."""

from __future__ import annotations

import os
from typing import Any

from shoal.lifecycle import connected, is_initialized
from shoal.model.settings import MAX_KEY_VALUE_BYTES
from shoal.wire.messages.head import KvDelete, KvGet, KvList, KvPut, Request

Text = str | bytes


def _internal_kv_initialized() -> bool:
    return is_initialized()


def _internal_kv_put(
    key: Text, value: Text, overwrite: bool = True, *, namespace: Text | None = None
) -> bool:
    """Returns whether the key was there before."""
    return bool(_ask(put_request(key, value, overwrite, namespace), bool))


def _internal_kv_get(key: Text, *, namespace: Text | None = None) -> bytes | None:
    value: bytes | None = _ask(KvGet(user_space(namespace), _bytes("key", key)), bytes | None)
    return value


def _internal_kv_exists(key: Text, *, namespace: Text | None = None) -> bool:
    return _internal_kv_get(key, namespace=namespace) is not None


def _internal_kv_list(prefix: Text, *, namespace: Text | None = None) -> list[bytes]:
    return list(_ask(KvList(user_space(namespace), _bytes("prefix", prefix)), list[bytes]))


def _internal_kv_del(
    key: Text, *, del_by_prefix: bool = False, namespace: Text | None = None
) -> int:
    """Returns how many keys went."""
    return int(_ask(KvDelete(user_space(namespace), _bytes("key", key), bool(del_by_prefix)), int))


def put_request(key: Text, value: Text, overwrite: bool, namespace: Text | None) -> KvPut:
    request = KvPut(
        user_space(namespace), _bytes("key", key), _bytes("value", value), bool(overwrite)
    )
    if not overwrite:
        request.nonce = os.urandom(8)
    return request


def _ask(request: Request, kind: Any) -> Any:
    return connected().ask(request, kind)


def _bytes(name: str, value: Text) -> bytes:
    if not isinstance(value, (str, bytes)):
        raise TypeError(f"{name} must be bytes or a string, not {type(value).__name__}.")
    data = value.encode() if isinstance(value, str) else value
    if len(data) > MAX_KEY_VALUE_BYTES:
        raise ValueError(f"{name} has {len(data)} bytes, and the limit is {MAX_KEY_VALUE_BYTES}.")
    return data


def user_space(namespace: Text | None) -> str:
    """The prefix keeps users' keys apart from those that Shoal keeps with the head."""
    return "user:" + _bytes("namespace", namespace or b"").decode("latin-1")
