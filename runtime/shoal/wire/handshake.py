"""The two sides agree on TLS, and each proves that it holds the cluster's token without sending it.

    server -> client    magic | version | the ways that it offers | server nonce
    client -> server    the way that it takes | the name of an authority
                        TLS starts here, unless that way is PLAIN
    client -> server    client nonce | own id | id it expects | proof
    server -> client    verdict | proof

Each side allows PLAIN only by its own setting and its own socket's addresses, so the offer can talk
no one down. It is there to say clearly why two sides do not match, and so that a client whose
loopback address is a tunnel to another machine encrypts.

A proof is a keyed hash of all that was said and the sender's role. The client proves first, so a
stranger gets no proof from a server. Every part has a fixed size: nothing is parsed or buffered on
a stranger's word.
"""

from __future__ import annotations

import hmac
import os
import struct
from collections.abc import Callable
from hashlib import blake2b
from typing import TYPE_CHECKING, NamedTuple, Protocol

from shoal.wire.tokens import STRONG_TOKEN, Tokens, as_bytes, is_strong

if TYPE_CHECKING:
    import ssl

    from shoal.wire.certificates import Certificates

MAGIC = b"SHOAL"
WIRE_VERSION = 3

PLAIN, BY_TOKEN, BY_FOLDER = 1, 2, 4

_GREETING = struct.Struct(">5sHB15s")
_CHOICE = struct.Struct(">B32p")
_CLAIM = struct.Struct(">16s48p48p")
_PROOF_BYTES = 32
_ACCEPTED, _WRONG_TOKEN, _WRONG_PEER = b"Y", b"T", b"P"

WRONG_TOKEN = "the token is wrong"


class Secrets(Protocol):
    """What a handshake uses of its process's `Credentials`."""

    encrypts: bool
    tls_dir: str
    tokens: Tokens

    @property
    def token(self) -> str: ...

    @property
    def certificates(self) -> Certificates: ...


class HandshakeError(ConnectionError):
    pass


class WrongTokenError(HandshakeError):
    pass


class StartTls(NamedTuple):
    context: ssl.SSLContext
    server_side: bool
    first_words: bytes


def _proof(token: str, role: bytes, transcript: bytes) -> bytes:
    key = blake2b(as_bytes(token)).digest()
    return blake2b(role + transcript, key=key, digest_size=_PROOF_BYTES).digest()


class Handshake:
    """Write what `open` returns. Until `needed` is 0, read that many bytes and write `step`'s
    answer. After each answer, `take_tls` says whether TLS starts there.
    """

    needed = 0
    peer = b""
    _refusal = ""  # set when the last answer is a no
    _transcript = b""
    _tls: StartTls | None = None

    def open(self, stays_on_machine: Callable[[], bool]) -> bytes:
        raise NotImplementedError

    def step(self, data: bytes) -> bytes:
        raise NotImplementedError

    def take_tls(self) -> StartTls | None:
        tls, self._tls = self._tls, None
        return tls

    def raise_if_refused(self) -> None:
        if self._refusal:
            raise HandshakeError(self._refusal)

    def explain(self, error: BaseException) -> BaseException:
        """What an error of the connection means at this point."""
        return error


class ServerHandshake(Handshake):
    def __init__(self, credentials: Secrets, own_id: bytes) -> None:
        self._credentials = credentials
        self._own_id = own_id
        self._offer = 0
        self.needed = _CHOICE.size

    def open(self, stays_on_machine: Callable[[], bool]) -> bytes:
        credentials = self._credentials
        if not credentials.encrypts:
            self._offer = PLAIN
        elif stays_on_machine():  # a proxy may have brought the client here from elsewhere
            self._offer = PLAIN | BY_TOKEN * is_strong(credentials.token)
        else:
            self._offer = BY_TOKEN * is_strong(credentials.token)
            self._offer |= BY_FOLDER * credentials.certificates.has_own()
        self._transcript = _GREETING.pack(MAGIC, WIRE_VERSION, self._offer, os.urandom(15))
        return self._transcript

    def step(self, data: bytes) -> bytes:
        return self._follow_choice(data) if self.needed == _CHOICE.size else self._judge(data)

    def _follow_choice(self, choice: bytes) -> bytes:
        way, name = _CHOICE.unpack(choice)
        if way not in (PLAIN, BY_TOKEN, BY_FOLDER) or not way & self._offer:
            raise HandshakeError("the peer took a way that was not offered")
        if way != PLAIN:
            bundle = self._credentials.certificates.named(name.decode("latin-1"))
            if bundle is None:
                raise HandshakeError("there is no certificate to show")
            self._tls = StartTls(bundle.server_context, True, b"")
        self._transcript += choice
        self.needed = _CLAIM.size + _PROOF_BYTES
        return b""

    def _judge(self, data: bytes) -> bytes:
        self.needed = 0
        claim, proof = data[: _CLAIM.size], data[_CLAIM.size :]
        transcript = self._transcript + claim
        for token in self._credentials.tokens.accepted():
            if hmac.compare_digest(proof, _proof(token, b"client", transcript)):
                break
        else:
            self._refusal = WRONG_TOKEN
            return _WRONG_TOKEN + bytes(_PROOF_BYTES)
        _, self.peer, expected = _CLAIM.unpack(claim)
        if expected != self._own_id:
            self._refusal = "the peer expected another process"
            return _WRONG_PEER + bytes(_PROOF_BYTES)
        return _ACCEPTED + _proof(token, b"server", transcript)


class ClientHandshake(Handshake):
    def __init__(self, credentials: Secrets, own_id: bytes, peer: bytes) -> None:
        self._credentials = credentials
        self._claim = _CLAIM.pack(os.urandom(16), own_id, peer)
        self._token = ""
        self._way = 0
        self.peer = peer
        self.needed = _GREETING.size

    def open(self, stays_on_machine: Callable[[], bool]) -> bytes:
        self._stays_on_machine = stays_on_machine  # the socket may not be connected yet
        return b""

    def step(self, data: bytes) -> bytes:
        if not self._transcript:
            return self._answer_greeting(data)
        verdict = data[:1]
        if verdict == _WRONG_TOKEN:
            raise WrongTokenError(WRONG_TOKEN)
        if verdict == _WRONG_PEER:
            raise HandshakeError("another Shoal process listens there")
        expected = _ACCEPTED + _proof(self._token, b"server", self._transcript)
        if not hmac.compare_digest(data, expected):
            raise HandshakeError("the server could not prove that it holds the token")
        self.needed = 0
        return b""

    def explain(self, error: BaseException) -> BaseException:
        if (problem := getattr(error, "verify_message", None)) is None:
            return error
        if self._way == BY_TOKEN:
            return WrongTokenError(WRONG_TOKEN)
        folder = self._credentials.tls_dir
        return HandshakeError(f"{folder}/ca.crt does not vouch for its certificate ({problem})")

    def _answer_greeting(self, greeting: bytes) -> bytes:
        magic, version, offer, _ = _GREETING.unpack(greeting)
        if magic != MAGIC:
            raise HandshakeError("what listens there is not a Shoal head or node")
        if version != WIRE_VERSION:
            raise HandshakeError(f"it speaks wire version {version} and this is {WIRE_VERSION}")
        self._token = self._credentials.token
        self._way, name, context = self._choose(offer)
        choice = _CHOICE.pack(self._way, name.encode())
        self._transcript = greeting + choice + self._claim
        self.needed = 1 + _PROOF_BYTES
        claim = self._claim + _proof(self._token, b"client", self._transcript)
        if context is None:
            return choice + claim
        self._tls = StartTls(context, False, claim)
        return choice

    def _choose(self, offer: int) -> tuple[int, str, ssl.SSLContext | None]:
        credentials = self._credentials
        if offer & PLAIN and (not credentials.encrypts or self._stays_on_machine()):
            return PLAIN, "", None
        if not credentials.encrypts:
            raise HandshakeError("it requires encryption, and SHOAL_ENCRYPTION is off here")
        if offer & BY_FOLDER and (bundle := credentials.certificates.of_folder()):
            return BY_FOLDER, "", bundle.client_context
        if offer & BY_TOKEN:
            if not is_strong(self._token):
                raise WrongTokenError(WRONG_TOKEN)
            bundle = credentials.certificates.of_token(self._token)
            return BY_TOKEN, bundle.name, bundle.client_context
        if offer & BY_FOLDER:
            raise HandshakeError(
                "it proves itself by certificates alone. Set SHOAL_TLS_DIR to their folder, or "
                f"give the cluster a token of {STRONG_TOKEN}"
            )
        raise HandshakeError(
            "it does not encrypt. If the cluster runs with SHOAL_ENCRYPTION=off, set that here too"
        )
