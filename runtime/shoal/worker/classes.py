"""Classes that travel by value, such as those of `__main__`. This mends two faults of cloudpickle.

It makes the copy without `__slots__`, so the copy's instances cannot be read by the original. And
when a class comes back with one of its instances, it overwrites the original's attributes, and the
globals that its methods see, with those of the copy.
"""

from __future__ import annotations

import weakref
from abc import ABCMeta
from collections.abc import Callable
from typing import Any

_is_original: weakref.WeakKeyDictionary[type, bool] = weakref.WeakKeyDictionary()


def mend_reduction(cls: type, reduction: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(reduction) < 6:  # not by value
        return reduction
    make, args, state, items, pairs, set_state = reduction
    # Named tuples, enums and the classes of other metaclasses may refuse to be given slots.
    if "__slots__" in vars(cls) and type(cls) in (type, ABCMeta) and not issubclass(cls, tuple):
        args = (*args[:3], {**args[3], "__slots__": vars(cls)["__slots__"]}, *args[4:])
    _is_original.setdefault(cls, True)
    return make, args, (set_state, state), items, pairs, fill_copy


def fill_copy(cls: type, filling: tuple[Callable[[type, Any], object], Any]) -> None:
    if not _is_original.setdefault(cls, False):
        set_state, state = filling
        set_state(cls, state)
