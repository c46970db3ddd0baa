"""Values that anyone in the cluster may keep with the head. Only their keys are in memory."""

from __future__ import annotations

from collections.abc import Callable

from shoal.head.answers import answers, reply
from shoal.head.journal import Journal, NoRoomError
from shoal.wire.host import Link
from shoal.wire.job_records import STOP_REQUESTS, Claim, Ending
from shoal.wire.messages.head import Answer, KvDelete, KvGet, KvList, KvPut
from shoal.wire.routing import handles

# A job that was accepted can start, be stopped and end, however full the disk is.
_NEVER_REFUSED = (Claim.space, Ending.space, STOP_REQUESTS)


def _record_key(namespace: str, key: bytes) -> bytes:
    return namespace.encode().hex().encode() + b"/" + key


class KeyValues:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._spaces: dict[str, dict[bytes, None]] = {}
        self._makers: dict[bytes, bytes] = journal.load("kv maker", bytes)  # nonces
        for name in journal.keys("kv"):
            namespace, _, key = name.partition(b"/")
            self._spaces.setdefault(bytes.fromhex(namespace.decode()).decode(), {})[key] = None

    # Requests

    @handles(KvPut)
    def on_put(self, link: Link, request: KvPut) -> None:
        namespace, key = request.namespace, request.key

        def keep(packed: object) -> None:
            existed, name = self.has(namespace, key), _record_key(namespace, key)
            if existed and not request.overwrite:
                self._journal.discard(packed)
            elif isinstance(packed, NoRoomError):
                reply(link, request, packed)
                return
            else:
                self.put(namespace, key, packed)
            if request.nonce and not existed:
                self._makers[name] = request.nonce
                self._journal.put("kv maker", name, request.nonce)
            reply(link, request, existed and self._makers.get(name) != request.nonce)

        value, request.value = request.value, b""  # not to be held while its copy is written
        if namespace in _NEVER_REFUSED or (self.has(namespace, key) and not request.overwrite):
            keep(value)
        else:
            self._journal.pack_later(value, keep)

    @handles(KvGet)
    def on_get(self, link: Link, request: KvGet) -> None:
        def answer(encoded: bytes | OSError) -> None:
            if isinstance(encoded, OSError):
                reply(link, request, OSError(f"The head cannot read the value: {encoded}."))
            else:
                link.send(Answer(request.request_id, encoded))

        if self.has(request.namespace, request.key):
            self.get_later(request.namespace, request.key, answer)
        else:
            reply(link, request, None)

    @answers(KvList)
    def on_list(self, _link: Link, request: KvList) -> list[bytes]:
        return self.keys(request.namespace, request.prefix)

    @answers(KvDelete)
    def on_delete(self, _link: Link, request: KvDelete) -> int:
        namespace, key = request.namespace, request.key
        keys = self.keys(namespace, key) if request.by_prefix else [key]
        return sum(self.delete(namespace, each) for each in keys)

    # For the rest of the head

    def has(self, namespace: str, key: bytes) -> bool:
        return key in self._spaces.get(namespace, ())

    def keys(self, namespace: str, prefix: bytes) -> list[bytes]:
        return [key for key in self._spaces.get(namespace, ()) if key.startswith(prefix)]

    def get(self, namespace: str, key: bytes) -> bytes:
        value: bytes = self._journal.get("kv", _record_key(namespace, key), bytes)
        return value

    def get_later(
        self, namespace: str, key: bytes, done: Callable[[bytes | OSError], object]
    ) -> None:
        self._journal.get_later("kv", _record_key(namespace, key), done)

    def put(self, namespace: str, key: bytes, value: object) -> None:
        """`value` is bytes, or what the journal has packed them as."""
        self._spaces.setdefault(namespace, {})[key] = None
        self._journal.put("kv", _record_key(namespace, key), value)

    def move(self, namespace: str, key: bytes, new_key: bytes) -> None:
        self._journal.move("kv", _record_key(namespace, key), _record_key(namespace, new_key))
        space = self._spaces[namespace]
        space[new_key] = space.pop(key)

    def delete(self, namespace: str, key: bytes) -> bool:
        if not self.has(namespace, key):
            return False
        del self._spaces[namespace][key]
        if not self._spaces[namespace]:
            del self._spaces[namespace]
        self._journal.put("kv", name := _record_key(namespace, key), None)
        if self._makers.pop(name, None):
            self._journal.put("kv maker", name, None)
        return True
