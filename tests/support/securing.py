"""Tokens and certificates in files that change as a Secret's volume does."""

import itertools
import os
import socket
import subprocess
from pathlib import Path

from shoal.wire import sockets


class Volume:
    """All its files change at once, by a swapped link."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir()
        self._versions = itertools.count()

    def write(self, files):
        (version := self.folder / f"..{next(self._versions)}").mkdir()
        for name, text in files.items():
            (version / name).write_text(text)
        (self.folder / "..new").symlink_to(version.name)
        os.replace(self.folder / "..new", self.folder / "..data")
        for name in files:
            if not (self.folder / name).is_symlink():
                (self.folder / name).symlink_to(f"..data/{name}")


class TokenVolume(Volume):
    def __init__(self, folder, token):
        super().__init__(folder)
        self.env = {
            "SHOAL_TOKEN_FILE": str(self.folder / "token"),
            "SHOAL_ACCEPTED_TOKENS_FILE": str(self.folder / "accepted"),
        }
        self.set(token)

    def set(self, token, *accepted):
        self.write({"token": token, **({"accepted": "\n".join(accepted)} if accepted else {})})


def self_signed(name="head"):
    """The three files of SHOAL_TLS_DIR."""
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout -"
    names = ["-subj", f"/CN={os.urandom(4).hex()}", "-addext", f"subjectAltName=DNS:{name}"]
    pems = subprocess.run([*request.split(), *names], check=True, capture_output=True, text=True)
    key, start, rest = pems.stdout.partition("-----BEGIN CERTIFICATE")
    return {"tls.key": key, "tls.crt": start + rest, "ca.crt": start + rest}


def tls_dir(folder, name="head"):
    Volume(folder).write(self_signed(name))
    return {"SHOAL_TLS_DIR": str(folder)}


def treat_loopback_as_far(monkeypatch):
    """For the links of this process."""
    monkeypatch.setattr(sockets, "stays_on_machine", lambda sock: sock.family == socket.AF_UNIX)
