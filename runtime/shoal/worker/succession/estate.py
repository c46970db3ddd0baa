"""An owner as bytes: its *estate*.

It is pickled whole, with its timers and callbacks, so that no part of it needs to know that it can
move. Its attributes are therefore part of the wire format. Four kinds of thing are only named:

    its surroundings      for which the heir has its own
    its links             each by a ticket
    entries and tasks     which are written one after another, as a chain may be a million long
    all that is foreign   the program's callbacks and references, which become `Absent`
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Container
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from msgspec.structs import astuple

from shoal.wire.host import Link
from shoal.wire.roaming import Roaming, RoamingLink
from shoal.worker.ownership.owner import Owner
from shoal.worker.ownership.records import Entry, Task

_OWN_MODULES = (
    "shoal.worker.ownership.",
    "shoal.store.shipping.",
    "shoal.wire.",
    "shoal.model.",
    "builtins.",
    "collections.",
    "functools.",
    "msgspec.",
)
_ABSENT = "absent"
_ENTRY, _TASK, _LINK, _SURROUNDING = range(4)
_KINDS = 4
_REF_FIELD = Entry.__struct_fields__.index("ref")


class Absent:
    def __call__(self, *_: object) -> None:
        pass


class Unpacked(NamedTuple):
    owner: Owner
    moving: dict[int, RoamingLink]  # by ticket
    left_behind: list[RoamingLink]  # each is to be closed
    extra: Any


def pack(
    owner: Owner, staying: Container[Link], extra: object = None
) -> tuple[bytes, dict[Link, int]]:
    """Returns the estate, and the ticket of each link that moves. No callback may be due."""
    file = io.BytesIO()
    packer = _Packer(file, owner)
    packer.dump((owner, extra))
    tickets = {}
    for number, each in enumerate(packer.named):  # it grows meanwhile
        if type(each) is Entry:
            fields = list(astuple(each))
            fields[_REF_FIELD] = None
            packer.dump(fields)
        elif type(each) is Task:
            packer.dump(astuple(each))
        else:
            moves = each in owner.peers.known and each not in staying
            packer.dump((each.peer, each.receiver, each.established, each.closed, moves))
            if moves:
                tickets[each] = number + 1
    return file.getvalue(), tickets


def unpack(data: bytes, surroundings: list[object], roaming: Roaming) -> Unpacked:
    """The owner does nothing until it is thawed."""
    unpacker = _Unpacker(io.BytesIO(data), surroundings, roaming)
    owner, extra = unpacker.load()
    unpacked = Unpacked(owner, {}, [], extra)
    for number, each in enumerate(unpacker.named):
        if type(each) is not RoamingLink:
            for name, value in zip(each.__struct_fields__, unpacker.load(), strict=True):
                setattr(each, name, value)
            continue
        each.peer, each.receiver, each.established, each.closed, moves = unpacker.load()
        if each.closed:
            del roaming.links[each]
        elif moves:
            each.await_peer()
            unpacked.moving[number + 1] = each
        else:
            unpacked.left_behind.append(each)
    return unpacked


def _is_own(module: str | None) -> bool:
    return f"{module}.".startswith(_OWN_MODULES)


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, owner: Owner) -> None:
        super().__init__(file, 5)
        self.named: list[Any] = []
        self._names = {
            id(each): number * _KINDS + _SURROUNDING
            for number, each in enumerate(owner.surroundings())
        }
        self._kinds: dict[type, int | str | None] = {Entry: _ENTRY, Task: _TASK}

    def persistent_id(self, obj: Any) -> int | str | None:
        if (name := self._names.get(id(obj))) is not None:
            return name
        if (cls := type(obj)) is FunctionType:
            return None if _is_own(obj.__module__) else _ABSENT
        if cls is MethodType:
            return _ABSENT if self._kind_of(type(obj.__self__)) == _ABSENT else None
        if not isinstance(kind := self._kind_of(cls), int):
            return kind
        name = self._names[id(obj)] = len(self.named) * _KINDS + kind
        self.named.append(obj)
        return name

    def _kind_of(self, cls: type) -> int | str | None:
        if cls not in self._kinds:
            is_own = _is_own(cls.__module__) or issubclass(cls, type)
            is_link = hasattr(cls, "backlog_bytes")
            self._kinds[cls] = _LINK if is_link else None if is_own else _ABSENT
        return self._kinds[cls]


class _Unpacker(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, surroundings: list[object], roaming: Roaming) -> None:
        super().__init__(file)
        self.named: list[Any] = []
        self._surroundings = surroundings
        self._roaming = roaming

    def persistent_load(self, name: int | str) -> object:
        if isinstance(name, str):
            return Absent()
        number, kind = divmod(name, _KINDS)
        if kind == _SURROUNDING:
            return self._surroundings[number]
        if number == len(self.named):
            self.named.append(self._blank(kind))
        return self.named[number]

    def _blank(self, kind: int) -> object:
        nothing: Any = None
        if kind == _LINK:
            return RoamingLink(self._roaming, b"", nothing)
        return Entry(b"") if kind == _ENTRY else Task(b"", nothing, nothing, b"", 0, None, 0.0)
