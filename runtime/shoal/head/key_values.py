"""Small values that anyone in the cluster may keep with the head."""

from __future__ import annotations

from shoal.head.answers import answers
from shoal.head.journal import Journal
from shoal.wire.host import Link
from shoal.wire.messages.head import KvDelete, KvGet, KvList, KvPut


def _record_key(namespace: str, key: bytes) -> bytes:
    return namespace.encode().hex().encode() + b"/" + key


class KeyValues:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._spaces: dict[str, dict[bytes, bytes]] = {}
        self._makers: dict[bytes, bytes] = journal.load("kv maker", bytes)  # nonces
        for name, value in journal.load("kv", bytes).items():
            namespace, _, key = name.partition(b"/")
            self._spaces.setdefault(bytes.fromhex(namespace.decode()).decode(), {})[key] = value

    @answers(KvPut)
    def on_put(self, _link: Link, request: KvPut) -> bool:
        space = self._spaces.setdefault(request.namespace, {})
        existed, name = request.key in space, _record_key(request.namespace, request.key)
        if request.overwrite or not existed:
            space[request.key] = request.value
            self._journal.put("kv", name, request.value)
        if request.nonce and not existed:
            self._makers[name] = request.nonce
            self._journal.put("kv maker", name, request.nonce)
        return existed and self._makers.get(name) != request.nonce

    @answers(KvGet)
    def on_get(self, _link: Link, request: KvGet) -> bytes | None:
        return self._spaces.get(request.namespace, {}).get(request.key)

    @answers(KvList)
    def on_list(self, _link: Link, request: KvList) -> list[bytes]:
        return self._keys(request.namespace, request.prefix)

    @answers(KvDelete)
    def on_delete(self, _link: Link, request: KvDelete) -> int:
        space = self._spaces.get(request.namespace, {})
        if request.by_prefix:
            keys = self._keys(request.namespace, request.key)
        else:
            keys = [request.key] if request.key in space else []
        for key in keys:
            del space[key]
            self._journal.put("kv", name := _record_key(request.namespace, key), None)
            if self._makers.pop(name, None):
                self._journal.put("kv maker", name, None)
        return len(keys)

    def _keys(self, namespace: str, prefix: bytes) -> list[bytes]:
        return [key for key in self._spaces.get(namespace, ()) if key.startswith(prefix)]
