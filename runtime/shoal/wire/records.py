"""Records for bulk data, which take over a connection once TLS has carried their keys.

    length, 4 bytes | that many bytes under AES-256-GCM, at most 256 KiB | tag, 16 bytes

It is TLS's own cipher, used as TLS uses it. But `ssl` takes one call for each 16 KiB, copies them
more often, and is bound to the system's OpenSSL, which makes it several times slower.

Each direction of each connection has a random key. A record's nonce is its number, which is never
sent, so one that is changed, dropped, repeated, moved or sent back fails its check.
"""

from __future__ import annotations

import struct
from hashlib import blake2b

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from shoal.model.settings import KIB

KEY_BYTES = 32
MOST_PLAIN_BYTES = 256 * KIB  # it stays in the processor's cache from the socket to the cipher
TAG_BYTES = 16
HEADER = struct.Struct(">I")

_RECORDS_PER_KEY = 2**14  # at most 4 GiB, where TLS 1.3 allows a key about 360
_DECRYPTS_IN_PLACE = hasattr(AESGCM, "decrypt_into")  # older releases cost a copy
_CHANGED = "what it sent was changed on the way"


def plain_bytes(header: bytes | memoryview) -> int:
    size_bytes: int = HEADER.unpack(header)[0]
    if size_bytes > MOST_PLAIN_BYTES:
        raise ConnectionError(_CHANGED)
    return size_bytes


class Records:
    """One direction of a connection, at either end."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._cipher = AESGCM(key)
        self._count = 0

    def encrypt(self, plain: bytes | memoryview) -> tuple[bytes, bytes]:
        """A record's header and body."""
        header, nonce = HEADER.pack(len(plain)), self._next_nonce()
        return header, self._cipher.encrypt(nonce, plain, header)

    def decrypt_into(self, body: bytes | memoryview, plain: memoryview) -> None:
        """If it raises ConnectionError, what `plain` holds must be thrown away."""
        header, nonce = HEADER.pack(len(plain)), self._next_nonce()
        try:
            if _DECRYPTS_IN_PLACE:
                self._cipher.decrypt_into(nonce, body, header, plain)
            else:
                plain[:] = self._cipher.decrypt(nonce, body, header)
        except InvalidTag:
            raise ConnectionError(_CHANGED) from None

    def _next_nonce(self) -> bytes:
        if self._count and not self._count % _RECORDS_PER_KEY:
            self._key = blake2b(b"next key", key=self._key, digest_size=KEY_BYTES).digest()
            self._cipher = AESGCM(self._key)
        self._count += 1
        return self._count.to_bytes(12, "big")
