"""Which modules a worker asks to have ready imported. `node/preloaders.py` does the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterable

# By library, such as `ray.data`, once it is loaded: what its workers would import, as of now.
needs: dict[str, Callable[[], Iterable[str]]] = {}


def modules_for(target: object) -> tuple[str, ...]:
    """For a function or a class of a library, or a class that inherits from one. Otherwise none."""
    if not needs:
        return ()
    modules: list[str] = []
    for each in getattr(target, "__mro__", (target,)):
        home = str(getattr(each, "__module__", ""))
        if (library := ".".join(home.split(".")[:2])) in needs:
            modules += needs[library]()
            if isinstance(each, type):  # tasks share their workers, and so must all ask alike
                modules.append(home)
    return tuple(dict.fromkeys(modules))
