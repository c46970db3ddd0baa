"""The places from which one of Ray's modules, or some names in it, can come."""

from __future__ import annotations


class Source:
    """It answers for `names`, or for every name if none is given."""

    def __init__(self, *names: str) -> None:
        self.names = names

    def covers(self, name: str) -> bool:
        return name in self.names if self.names else not name.startswith("__")


class Own(Source):
    """A module of Shoal's, named without the leading `shoal.`."""

    def __init__(self, module: str, *names: str) -> None:
        super().__init__(*names)
        self.module = f"shoal.{module}"


class Private(Own):
    """A module in `shoal.compat.private`."""

    def __init__(self, module: str, *names: str) -> None:
        super().__init__(f"compat.private.{module}", *names)


class Wheel(Source):
    """The module of the same name in Ray's wheel. For a package, all that is in it too."""


class Library(Wheel):
    """One of Ray's libraries, with the extra that installs it and packages that it cannot lack."""

    def __init__(self, title: str, extra: str, *needs: str) -> None:
        super().__init__()
        self.title = title
        self.extra = extra
        self.needs = needs


class Absent(Source):
    """Names that can be imported, and that give `reason` when they are used."""

    def __init__(self, reason: str, *names: str) -> None:
        super().__init__(*names)
        self.reason = reason
