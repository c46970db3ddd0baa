"""The token that a process presents, and those that it accepts.

Their files are read at each use. That costs microseconds a connection, and no change is missed.
"""

from __future__ import annotations

import hmac
import os
import sys

TOKEN_VARIABLE = "SHOAL_TOKEN"
TOKEN_FILE_VARIABLE = "SHOAL_TOKEN_FILE"
ACCEPTED_FILE_VARIABLE = "SHOAL_ACCEPTED_TOKENS_FILE"

_FEWEST_CHARS = 20
_FEWEST_DIFFERENT_CHARS = 8
STRONG_TOKEN = f"at least {_FEWEST_CHARS} random characters, such as `openssl rand -hex 32` prints"


def new_token() -> str:
    return os.urandom(32).hex()


def is_strong(token: str) -> bool:
    """Whoever sees a certificate that was made from a token can try guesses at leisure."""
    period = (token + token).find(token, 1)  # the length of what it repeats, or else its own
    return period >= _FEWEST_CHARS and len(set(token)) >= _FEWEST_DIFFERENT_CHARS


def as_bytes(token: str) -> bytes:
    return token.encode(errors="surrogatepass")


class Tokens:
    def __init__(self, token: str, token_file: str = "", accepted_file: str = "") -> None:
        """`token_file` beats `token`, and must hold one now."""
        self._token_file = token_file
        self._accepted_file = accepted_file
        self._passed_over = ""
        if token_file:
            try:
                token = _read(token_file).strip()
            except OSError as error:
                raise ValueError(
                    f"{TOKEN_FILE_VARIABLE} is {token_file!r}, which cannot be read: "
                    f"{error.strerror}."
                ) from None
            if not token:
                raise ValueError(f"{TOKEN_FILE_VARIABLE} is {token_file!r}, which is empty.")
        self._current = token
        self._others: list[str] = []

    def current(self) -> str:
        """While its file is missing or half written, the last token stands."""
        if self._token_file:
            try:
                token = _read(self._token_file).strip()
            except OSError:
                token = ""
            if token and token != self._current:
                self._switch_to(token)
        return self._current

    def accepted(self) -> list[str]:
        """The current one first."""
        current = self.current()
        if not self._accepted_file:
            return [current]
        try:
            self._others = list(
                filter(None, map(str.strip, _read(self._accepted_file).split("\n")))
            )
        except FileNotFoundError:
            self._others = []
        except OSError:  # out of descriptors, perhaps
            pass
        # Both files may have changed between the two reads.
        return list(dict.fromkeys([self.current(), current, *self._others]))

    def accepts(self, given: str) -> bool:
        return any(hmac.compare_digest(as_bytes(given), as_bytes(each)) for each in self.accepted())

    def _switch_to(self, token: str) -> None:
        if is_strong(token) or not is_strong(self._current):
            self._current = token
        elif token != self._passed_over:  # it would cut the nodes off from one another
            self._passed_over = token
            print(
                f"shoal: the new token in {self._token_file} is too weak, so the old one stays in "
                f"use. It needs {STRONG_TOKEN}.",
                file=sys.stderr,
            )


def _read(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.read())  # as a variable's value is
