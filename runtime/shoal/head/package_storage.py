"""How packages lie in the key-value store.

Format 1, in the namespace `shoal.packages.1`:

    about/NAME               a `Package`, as JSON
    chunk/NAME/BATCH/INDEX   the bytes. BATCH is the package's digest, or else an upload's id.
    job/NAME/JOB_ID          empty: this job may yet start work that needs the package

Clients of the first release write these keys themselves. They write an incomplete `about` first,
and take the digest as their upload's id.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

import msgspec

from shoal.head.key_values import KeyValues
from shoal.wire.messages.packages import NEEDS, Package

_NAMESPACE = "shoal.packages.1"

Batch = tuple[str, str]  # a package's name, and its digest or an upload's id


def _chunk_key(batch: Batch, index: int | str = "") -> bytes:
    return f"chunk/{batch[0]}/{batch[1]}/{index}".encode()


class PackageStorage:
    def __init__(self, values: KeyValues) -> None:
        self._values = values

    def about(self, name: str) -> Package | None:
        if not self._values.has(_NAMESPACE, key := f"about/{name}".encode()):
            return None
        try:
            return msgspec.json.decode(self._values.get(_NAMESPACE, key), type=Package)
        except (msgspec.DecodeError, UnicodeDecodeError, OSError):
            return Package("", 0)  # incomplete, and so it is cleaned up

    def all(self) -> dict[str, Package]:
        return {name: about for name in self._names("about/") if (about := self.about(name))}

    def save(self, name: str, package: Package) -> None:
        self._values.put(_NAMESPACE, f"about/{name}".encode(), msgspec.json.encode(package))

    def delete(self, name: str) -> None:
        """Other uploads under that name go on."""
        if (package := self.about(name)) is not None:
            self.delete_chunks((name, package.digest))
        self._delete_all(f"job/{name}/".encode())
        self._values.delete(_NAMESPACE, f"about/{name}".encode())

    def needs(self) -> list[str]:
        keys = self._values.keys(NEEDS, b"")
        return [self._values.get(NEEDS, key).decode("latin-1") for key in keys]

    # Chunks

    def chunk_counts(self) -> Counter[Batch]:
        paths = (path.split("/") for path in self._names("chunk/"))
        return Counter((parts[0], parts[1]) for parts in paths if len(parts) == 3)

    def has_chunk(self, batch: Batch, index: int) -> bool:
        return self._values.has(_NAMESPACE, _chunk_key(batch, index))

    def has_chunks(self, batch: Batch, count: int) -> bool:
        return all(self.has_chunk(batch, index) for index in range(count))

    def put_chunk(self, batch: Batch, index: int, packed: object) -> None:
        self._values.put(_NAMESPACE, _chunk_key(batch, index), packed)

    def get_chunk(self, batch: Batch, index: int, done: Callable[[bytes | OSError], None]) -> None:
        self._values.get_later(_NAMESPACE, _chunk_key(batch, index), done)

    def move_chunks(self, batch: Batch, to: Batch, count: int) -> None:
        for index in range(count):
            self._values.move(_NAMESPACE, _chunk_key(batch, index), _chunk_key(to, index))

    def delete_chunks(self, batch: Batch) -> None:
        self._delete_all(_chunk_key(batch))

    # The jobs that hold a package, by their ids in hex

    def holds(self) -> list[tuple[str, str]]:
        """Pairs of a package and a job."""
        return [(name, job) for name, _, job in (n.partition("/") for n in self._names("job/"))]

    def holders(self, name: str) -> list[str]:
        return self._names(f"job/{name}/")

    def hold(self, name: str, job: str) -> None:
        self._values.put(_NAMESPACE, f"job/{name}/{job}".encode(), b"")

    def release(self, name: str, job: str) -> None:
        self._values.delete(_NAMESPACE, f"job/{name}/{job}".encode())

    def _names(self, prefix: str) -> list[str]:
        keys = self._values.keys(_NAMESPACE, prefix.encode())
        return [key.decode(errors="replace").removeprefix(prefix) for key in keys]

    def _delete_all(self, prefix: bytes) -> None:
        for key in self._values.keys(_NAMESPACE, prefix):
            self._values.delete(_NAMESPACE, key)
