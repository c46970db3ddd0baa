"""Under the alias, errors print as `ray.exceptions.X`, and are pickled as `shoal.exceptions.X`."""

from __future__ import annotations

import sys

HOME = "shoal.model.errors"


class _ModuleName(str):
    """Pickle stores a class by its `__module__`, and the reader may have no alias."""

    __slots__ = ()

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, ("shoal.exceptions",)


_NAME = _ModuleName("ray.exceptions")


def rename() -> None:
    import shoal.exceptions  # noqa: F401

    # cloudpickle sends a class by value unless its module is loaded.
    sys.modules["ray.exceptions"] = sys.modules["shoal.exceptions"]
    errors = sys.modules[HOME]
    for value in vars(errors).values():
        if isinstance(value, type) and issubclass(value, errors.RayError):
            value.__module__ = _NAME
