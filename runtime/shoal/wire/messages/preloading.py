"""Between an agent and a preloader. They have a socket of their own, and one message a packet."""

from msgspec import Struct


class PreloaderSetup(Struct, frozen=True):
    """Of a `WorkerSetup`, all that can change what an import does."""

    env_vars: frozenset[tuple[bytes, bytes]]
    sys_path: tuple[bytes, ...]
    later_path: tuple[bytes, ...]
    cwd: bytes
    ray_alias: bool


class Import(Struct, array_like=True):
    modules: tuple[str, ...]
    then_fork: bool = False  # and answer with a `Spare`


class Importing(Struct, array_like=True, tag=True):
    """If the preloader ends before it says more, this module is to blame."""

    module: str  # empty once it has done all that it was asked


class Spare(Struct, array_like=True, tag=True):
    """A child of the template that waits, on the socket that comes along, to be made a worker."""

    pid: int
