"""Blocking requests to the head, for programs that are not part of the cluster."""

from __future__ import annotations

import socket
import sys
import time
from typing import Any

import msgspec

from shoal.model.errors import AuthenticationError
from shoal.model.settings import CONNECT_TIMEOUT_S
from shoal.wire.credentials import Credentials
from shoal.wire.frames import encode_frames, read_frame
from shoal.wire.handshake import WrongTokenError
from shoal.wire.host import HEAD_ID, Address
from shoal.wire.messages.head import Answer, Identity, Request
from shoal.wire.sockets import format_address
from shoal.wire.tokens import TOKEN_VARIABLE

_ANSWER_TIMEOUT_S = 30.0


def read_answer(answer: Answer, kind: Any) -> Any:
    if answer.error:
        raise ValueError(answer.error)
    return msgspec.msgpack.decode(answer.result, type=kind)


def ask_head(
    address: Address,
    credentials: Credentials,
    request: Request,
    kind: Any = Any,
    timeout_s: float = _ANSWER_TIMEOUT_S,
) -> Any:
    """Raises ConnectionError if the head cannot be reached, and ValueError if it refuses."""
    where = format_address(*address)
    try:
        sock = socket.create_connection(address, CONNECT_TIMEOUT_S)
        with credentials.connect_blocking(sock, b"", HEAD_ID) as sock:
            sock.settimeout(timeout_s)
            sock.sendall(encode_frames([request]))
            return read_answer(_receive(sock), kind)
    except (OSError, UnicodeError) as error:
        if isinstance(error, WrongTokenError):
            raise AuthenticationError(
                f"The Shoal head at {where} refused the token. Set {TOKEN_VARIABLE} to the "
                "cluster's token."
            ) from None
        reason = getattr(error, "strerror", None) or error
        raise ConnectionError(f"Cannot reach a Shoal head at {where}: {reason}.") from None


def await_head(
    address: Address, credentials: Credentials, request: Request, kind: Any, patience_s: float
) -> Any:
    """As `ask_head`, for a head that may have yet to start. It says what it waits for."""
    deadline, pause_s, said = time.monotonic() + patience_s, 0.05, ""
    while True:
        try:
            return ask_head(address, credentials, request, kind)
        except ConnectionError as error:
            if isinstance(error, AuthenticationError) or time.monotonic() >= deadline:
                raise
            if said != str(error):
                print(f"shoal: {(said := str(error))} Waiting for it.", file=sys.stderr)
            time.sleep(pause_s := min(2 * pause_s, 1.0))


def check_python(identity: Identity) -> None:
    """Functions travel as bytecode, which another version of Python would misread."""
    if identity.python != sys.version_info[:2]:
        theirs, ours = ("{}.{}".format(*each) for each in (identity.python, sys.version_info))
        raise ValueError(f"The cluster runs Python {theirs}, and this is {ours}. They must match.")


def _receive(sock: socket.socket) -> Answer:
    while True:
        for message in read_frame(sock):
            if isinstance(message, Answer):
                return message
