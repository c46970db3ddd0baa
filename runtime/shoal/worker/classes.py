"""Classes that travel by value, such as those of `__main__`. This mends faults of cloudpickle.

It makes the copy without `__slots__`, so the copy's instances cannot be read by the original. It
makes an enum without its aliases, named sets of flags or members' attributes. And when a class
comes back with one of its instances, it overwrites the original's attributes, and the globals that
its methods see, with those of the copy.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from enum import Enum
from typing import Any

_is_original: weakref.WeakKeyDictionary[type, bool] = weakref.WeakKeyDictionary()


def mend_reduction(cls: type, reduction: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(reduction) < 6:  # not by value
        return reduction
    make, args, state, items, pairs, set_state = reduction
    if issubclass(cls, Enum):
        members = cls.__members__
        args = (*args[:3], {name: each.value for name, each in members.items()}, *args[4:])
        state = {name: each for name, each in state[0].items() if name not in members}, state[1]
        attributes = {name: _attributes_of(each) for name, each in members.items()}
        set_state, state = fill_enum, (set_state, state, attributes)
    elif "__slots__" in vars(cls) and not issubclass(cls, tuple):
        make, args = make_with_slots, (make, args, vars(cls)["__slots__"])
    _is_original.setdefault(cls, True)
    return make, args, (set_state, state), items, pairs, fill_copy


def _attributes_of(member: Enum) -> dict[str, Any]:
    """Names that begin and end with an underscore are the enum's own."""
    return {name: value for name, value in vars(member).items() if not name[0] == name[-1] == "_"}


def fill_enum(cls: type[Enum], filling: tuple[Any, Any, dict[str, dict[str, Any]]]) -> None:
    set_state, state, attributes = filling
    set_state(cls, state)
    for name, own in attributes.items():
        vars(cls[name]).update(own)


def make_with_slots(make: Callable[..., type], args: tuple[Any, ...], slots: object) -> type:
    try:
        return make(*args[:3], {**args[3], "__slots__": slots}, *args[4:])
    except Exception:  # a metaclass that makes the slots itself, as msgspec's, may refuse them
        return make(*args)


def fill_copy(cls: type, filling: tuple[Callable[[type, Any], object], Any]) -> None:
    if not _is_original.setdefault(cls, False):
        set_state, state = filling
        set_state(cls, state)
