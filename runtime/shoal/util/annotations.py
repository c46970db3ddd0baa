"""Ray's marks of an interface's stability, which libraries put on their own."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any


class RayDeprecationWarning(DeprecationWarning):
    pass


def PublicAPI(*targets: Any, **_details: Any) -> Any:
    """Use it with or without arguments. It changes nothing."""
    return targets[0] if targets else PublicAPI


DeveloperAPI = PublicAPI


def Deprecated(*targets: Any, message: str = "", warning: bool = False) -> Any:
    """With `warning`, each call warns."""
    if not targets:
        return functools.partial(Deprecated, message=message, warning=warning)
    (target,) = targets
    if not warning:
        return target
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
