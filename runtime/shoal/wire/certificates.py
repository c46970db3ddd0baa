"""What a process shows and trusts in TLS: an authority for each token, and a folder's, if any.

Only a process that talks to another machine imports this.
"""

from __future__ import annotations

import marshal
import os
import ssl
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from shoal.model.memory_files import create_memory_file
from shoal.wire.tokens import Tokens, is_strong

_FILES = ("ca.crt", "tls.crt", "tls.key")


@dataclass(frozen=True, repr=False)
class Bundle:
    """An authority to trust, and a certificate from it to show."""

    name: str  # by which a client asks for a token's; empty for a folder's
    ca_pem: bytes
    certificate_pem: bytes
    key_pem: bytes

    @cached_property
    def client_context(self) -> ssl.SSLContext:
        context = _context(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False  # pods have addresses that no certificate can foresee
        context.load_verify_locations(cadata=self.ca_pem.decode("ascii", "ignore"))
        return context

    @cached_property
    def server_context(self) -> ssl.SSLContext:
        context = _context(ssl.PROTOCOL_TLS_SERVER)
        context.num_tickets = 0  # no session is ever resumed
        # `ssl` reads a key only from a path. This one is on no disk.
        with open(create_memory_file("shoal-key"), "wb", buffering=0) as file:
            file.write(self.certificate_pem + b"\n" + self.key_pem)
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password=b"")
        return context

    def load(self) -> None:
        """Raises OSError or ValueError if its parts are not sound or do not match."""
        _ = self.client_context, self.key_pem and self.server_context


def _context(protocol: ssl._SSLMethod) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    return context


def derive(token: str, hosts: Sequence[str] = ()) -> Bundle:
    from shoal.wire.authority import issue

    return Bundle(*issue(token, hosts))


def _derive_in_child(token: str, hosts: Sequence[str]) -> Bundle:
    """Leaves `cryptography` out of this process, which must have one thread."""
    reading, writing = os.pipe()
    with open(reading, "rb") as answer:
        with open(writing, "wb", buffering=0) as pipe:
            if not (pid := os.fork()):
                try:
                    from shoal.wire.authority import issue

                    pipe.write(marshal.dumps(issue(token, hosts)))
                except BaseException:
                    traceback.print_exc()
                finally:
                    os._exit(0)
        data = answer.read()
    os.waitpid(pid, 0)
    if not data:
        raise OSError("no certificate could be made from the token")
    return Bundle(*marshal.loads(data))


class Certificates:
    def __init__(self, tokens: Tokens, folder: str, hosts: Sequence[str]) -> None:
        self._hosts = hosts
        self._tokens = tokens
        self._folder = folder
        self._by_token: dict[str, Bundle] = {}
        self._from_folder: Bundle | None = None
        self._unsound: Bundle | None = None

    def of_token(self, token: str, make: Callable[[str, Sequence[str]], Bundle] = derive) -> Bundle:
        if (bundle := self._by_token.get(token)) is None:
            bundle = self._by_token.setdefault(token, make(token, self._hosts))
        return bundle

    def of_folder(self) -> Bundle | None:
        """While the files are being replaced, the last sound ones stand."""
        if self._folder:
            try:
                self.read_folder()
            except (OSError, ValueError):
                pass
        return self._from_folder

    def has_own(self) -> bool:
        """Whether the folder has a certificate to show."""
        return self.of_folder() is not None and self._from_folder_shows()

    def read_folder(self) -> None:
        """Raises OSError or ValueError if there is news of files that cannot be used."""
        ca, *pair = (Path(self._folder, name) for name in _FILES)
        # A process that only asks needs no certificate of its own.
        shows = any(map(Path.exists, pair)) or self._from_folder_shows()
        found = Bundle("", ca.read_bytes(), *(each.read_bytes() if shows else b"" for each in pair))
        if found in (self._from_folder, self._unsound):
            return
        try:
            found.load()
        except (ssl.SSLError, ValueError) as error:
            self._unsound = found
            if self._from_folder is not None:
                print(
                    f"shoal: the new certificates in {self._folder} cannot be used ({error}), so "
                    "the old ones stay in use.",
                    file=sys.stderr,
                )
            raise
        self._from_folder = found

    def _from_folder_shows(self) -> bool:
        return self._from_folder is not None and bool(self._from_folder.key_pem)

    def all(self) -> list[Bundle]:
        """The first is for a client that asks for none by name."""
        own = self.of_folder()
        derived = map(self.of_token, filter(is_strong, self._tokens.accepted()))
        return [own, *derived] if own and own.key_pem else list(derived)

    def named(self, name: str) -> Bundle | None:
        """What to show a client that asks for `name`. If it is another, its token is wrong."""
        if not name and (own := self.of_folder()) and own.key_pem:
            return own
        bundles = self.all()
        return next((each for each in bundles if each.name == name), next(iter(bundles), None))

    def choosing_by_name(self) -> ssl.SSLContext:
        """For HTTPS, whose clients ask within TLS. Raises OSError if there is nothing to show."""
        if (usual := self.named("")) is None:
            raise OSError("there is no certificate to show")
        usual.server_context.sni_callback = self._follow_name
        return usual.server_context

    def _follow_name(self, session: Any, name: str | None, _context: object) -> None:
        if name and (bundle := self.named(name)):
            session.context = bundle.server_context

    def prepare_for_forks(self) -> None:
        """Loads what a child would, so that it starts no slower for talking to other machines."""
        self.of_folder()
        for token in filter(is_strong, self._tokens.accepted()):
            self.of_token(token, _derive_in_child).load()
