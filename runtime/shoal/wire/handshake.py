"""Each side proves that it holds the cluster's token, without sending it.

    server -> client    magic | version | server nonce
    client -> server    client nonce | own id | id it expects | proof
    server -> client    verdict | proof

A proof is a keyed hash of both nonces, both ids and the sender's role. The client proves first,
so a stranger learns nothing from a server that would let it guess the token offline. Every part
has a fixed size: nothing is parsed or buffered on a stranger's word.
"""

from __future__ import annotations

import hmac
import os
import socket
import struct
from hashlib import blake2b

MAGIC = b"SHOAL"
WIRE_VERSION = 2

_GREETING = struct.Struct(">5sH16s")
_CLAIM = struct.Struct(">16s48p48p")
_PROOF_BYTES = 32
_ACCEPTED, _WRONG_TOKEN, _WRONG_PEER = b"Y", b"T", b"P"

WRONG_TOKEN = "the token is wrong"


class HandshakeError(ConnectionError):
    pass


def _proof(token: str, role: bytes, transcript: bytes) -> bytes:
    key = blake2b(token.encode(errors="surrogateescape")).digest()
    return blake2b(role + transcript, key=key, digest_size=_PROOF_BYTES).digest()


class Handshake:
    """Write `opening`. Until `needed` is 0, read that many bytes and write `step`'s answer."""

    opening = b""
    needed = 0
    peer = b""
    refusal = ""  # set when the last answer is a no

    def step(self, data: bytes) -> bytes:
        raise NotImplementedError

    def run(self, sock: socket.socket) -> None:
        """The whole exchange, on a blocking socket."""
        sock.sendall(self.opening)
        while self.needed:
            data = b""
            while len(data) < self.needed:
                if not (part := sock.recv(self.needed - len(data))):
                    raise HandshakeError("the peer hung up during the handshake")
                data += part
            if answer := self.step(data):  # even an empty send fails once the peer has gone
                sock.sendall(answer)
        if self.refusal:
            raise HandshakeError(self.refusal)


class ServerHandshake(Handshake):
    def __init__(self, token: str, own_id: bytes) -> None:
        self._token = token
        self._own_id = own_id
        self.opening = _GREETING.pack(MAGIC, WIRE_VERSION, os.urandom(16))
        self.needed = _CLAIM.size + _PROOF_BYTES

    def step(self, data: bytes) -> bytes:
        self.needed = 0
        claim, proof = data[: _CLAIM.size], data[_CLAIM.size :]
        transcript = self.opening + claim
        if not hmac.compare_digest(proof, _proof(self._token, b"client", transcript)):
            self.refusal = WRONG_TOKEN
            return _WRONG_TOKEN + bytes(_PROOF_BYTES)
        _, self.peer, expected = _CLAIM.unpack(claim)
        if expected != self._own_id:
            self.refusal = "the peer expected another process"
            return _WRONG_PEER + bytes(_PROOF_BYTES)
        return _ACCEPTED + _proof(self._token, b"server", transcript)


class ClientHandshake(Handshake):
    def __init__(self, token: str, own_id: bytes, peer: bytes) -> None:
        self._token = token
        self._claim = _CLAIM.pack(os.urandom(16), own_id, peer)
        self._transcript = b""
        self.peer = peer
        self.needed = _GREETING.size

    def step(self, data: bytes) -> bytes:
        if not self._transcript:
            return self._answer_greeting(data)
        verdict = data[:1]
        if verdict == _WRONG_TOKEN:
            raise HandshakeError(WRONG_TOKEN)
        if verdict == _WRONG_PEER:
            raise HandshakeError("another Shoal process listens there")
        expected = _ACCEPTED + _proof(self._token, b"server", self._transcript)
        if not hmac.compare_digest(data, expected):
            raise HandshakeError("the server could not prove that it holds the token")
        self.needed = 0
        return b""

    def _answer_greeting(self, greeting: bytes) -> bytes:
        magic, version, _ = _GREETING.unpack(greeting)
        if magic != MAGIC:
            raise HandshakeError("what listens there is not a Shoal head or node")
        if version != WIRE_VERSION:
            raise HandshakeError(f"it speaks wire version {version} and this is {WIRE_VERSION}")
        self._transcript = greeting + self._claim
        self.needed = 1 + _PROOF_BYTES
        return self._claim + _proof(self._token, b"client", self._transcript)
