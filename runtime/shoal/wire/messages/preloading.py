"""Between an agent and a preloader. They have a socket of their own, and one message a packet."""

from msgspec import Struct


class WantSpare(Struct, array_like=True):
    """Import these, and then answer with a `Spare`."""

    modules: tuple[str, ...]


class Importing(Struct, array_like=True, tag=True):
    """If the preloader ends before it says more, this module is to blame."""

    module: str


class Spare(Struct, array_like=True, tag=True):
    """A child of the template that waits, on the socket that comes along, to be made a worker."""

    pid: int
