"""Ray's marks of an interface's stability, which libraries put on their own."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any

_STABILITIES = ("stable", "beta", "alpha")


class RayDeprecationWarning(DeprecationWarning):
    pass


if not sys.warnoptions:  # Python would hide those that a library's own call causes
    warnings.filterwarnings("module", category=RayDeprecationWarning)


def PublicAPI(target: Any = None, /, *, stability: str = "stable", api_group: str = "") -> Any:
    """Use it with or without arguments. It is for the reader, and changes nothing."""
    if stability not in _STABILITIES:
        raise ValueError(f"stability must be one of {', '.join(_STABILITIES)}, not {stability!r}.")
    return PublicAPI if target is None else target


def DeveloperAPI(target: Any = None, /, **_details: Any) -> Any:
    """Like `PublicAPI`, for what may change in any release."""
    return DeveloperAPI if target is None else target


def Deprecated(target: Any = None, /, *, message: str = "", warning: bool = False) -> Any:
    """With `warning`, each use of the function, class or property warns."""
    if isinstance(target, str):
        target, message = None, target
    if target is None:
        return functools.partial(Deprecated, message=message, warning=warning)
    if not warning:
        return target
    if isinstance(target, property):
        return target.getter(Deprecated(target.fget, message=message, warning=True))
    if isinstance(target, (classmethod, staticmethod)):
        return type(target)(Deprecated(target.__func__, message=message, warning=True))
    text = f"{target.__name__} is deprecated. {message}".strip()
    if isinstance(target, type):
        target.__init__ = _warning(target.__init__, text)  # type: ignore[misc]
        return target
    return _warning(target, text)


def _warning(function: Callable[..., Any], text: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def warn_and_call(*args: Any, **kwargs: Any) -> Any:
        warnings.warn(text, RayDeprecationWarning, stacklevel=2)
        return function(*args, **kwargs)

    return warn_and_call
