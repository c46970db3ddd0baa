"""Requests about uploaded archives, which the head keeps. Tags 230-239."""

from msgspec import Struct

from shoal.model.ids import ProcessId
from shoal.model.settings import MIB
from shoal.wire.messages.head import Request

CHUNK_BYTES = 2 * MIB
# A copy of something that has a source of its own.
SPARE_PREFIX = "spare-"
# A namespace of the key-value store. A package stays while a value there holds its name.
NEEDS = "shoal.package-needs.1"


class Package(Struct):
    digest: str  # SHA-256
    size_bytes: int
    chunks: int = 0
    used_at: float = 0.0
    complete: bool = False


class FindPackage(Request, tag=230):
    """Package | None. It counts as a use. With `job_id`, it stays while that job runs."""

    name: str
    job_id: ProcessId = b""


class BeginPackage(Request, tag=231):
    """bool: whether room is set aside. If not, that depends on other uploads: ask again."""

    name: str
    upload_id: str
    size_bytes: int  # 0 if it is not known


class PutChunk(Request, tag=232):
    name: str
    upload_id: str
    index: int
    data: bytes


class FinishPackage(Request, tag=233):
    """The upload takes the place of any package of that name."""

    name: str
    upload_id: str
    package: Package


class AbandonPackage(Request, tag=234):
    name: str
    upload_id: str


class GetChunk(Request, tag=235):
    """bytes | None"""

    name: str
    digest: str
    index: int


class DeletePackage(Request, tag=236):
    name: str
    digest: str = ""  # only if it has this one
