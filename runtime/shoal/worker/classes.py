"""Classes that travel by value, such as those of `__main__`. This mends faults of cloudpickle.

It makes the copy without `__slots__`, so the copy's instances cannot be read by the original. It
makes an enum without its aliases, named sets of flags or members' attributes. And when a class
comes back with one of its instances, it overwrites the original's attributes, and the globals that
its methods see, with those of the copy.

It overwrites a copy's too, each time. That is right between tasks, which share nothing. But what an
actor keeps on a class is its state, so there an attribute is set only if the sender's has changed.
"""

from __future__ import annotations

import io
import pickle
import weakref
from collections import Counter
from collections.abc import Callable
from enum import Enum
from typing import Any

_PLAIN_MODULES = ("builtins", "collections")
_is_original: weakref.WeakKeyDictionary[type, bool] = weakref.WeakKeyDictionary()
# In an actor: for each copy, hashes of its attributes that are plain data, as they were last sent.
_last_sent: weakref.WeakKeyDictionary[type, dict[str, int]] | None = None

Classes = dict[tuple[str, str], type]  # by module and name


def copied_classes() -> Classes:
    """Those that have come to this process by value, but for any that share a name."""
    copies = [cls for cls, is_original in list(_is_original.items()) if not is_original]
    keys = [(cls.__module__, cls.__qualname__) for cls in copies]
    uses = Counter(keys)
    return {key: cls for key, cls in zip(keys, copies, strict=True) if uses[key] == 1}


def keep_own_attributes() -> None:
    global _last_sent
    _last_sent = weakref.WeakKeyDictionary()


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
        if _last_sent is not None and not issubclass(cls, Enum):
            state = _changed(state[0], _last_sent.setdefault(cls, {})), state[1]
        set_state(cls, state)


def _changed(attributes: dict[str, Any], last_sent: dict[str, int]) -> dict[str, Any]:
    """It brings `last_sent` up to date."""
    changed = {}
    for name, value in attributes.items():
        before = last_sent.pop(name, None)
        if (now := _hash_if_plain(value)) is not None:
            last_sent[name] = now
        if now is None or now != before:
            changed[name] = value
    return changed


def _hash_if_plain(value: object) -> int | None:
    """To pickle anything else may cost much, or have effects."""
    if type(value).__module__ not in _PLAIN_MODULES or callable(value):
        return None
    try:
        _PlainPickler(file := io.BytesIO()).dump(value)
    except Exception:
        return None
    return hash(file.getvalue())


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if (value if isinstance(value, type) else type(value)).__module__ not in _PLAIN_MODULES:
            raise pickle.PicklingError
        return NotImplemented
