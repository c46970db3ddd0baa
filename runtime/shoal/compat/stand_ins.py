"""Names that can be imported, and not used."""

from __future__ import annotations

from typing import Any, NoReturn


class _StandIn(type):
    """A class, so that annotations and `isinstance` work with it."""

    _reason: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        base = next(each for each in reversed(cls.__mro__) if isinstance(each, _StandIn))
        name = f"{base.__module__}.{base.__qualname__}"
        raise NotImplementedError(f"Shoal has no {name}. {cls._reason}")

    def __getattr__(cls, name: str) -> _StandIn:
        if name.startswith("_"):
            raise AttributeError(name)
        member = stand_in(cls.__module__, f"{cls.__qualname__}.{name}", cls._reason)
        setattr(cls, name, member)
        return member

    def __getitem__(cls, parameters: object) -> _StandIn:
        return cls


def stand_in(module: str, name: str, reason: str) -> _StandIn:
    fields = {"__module__": module, "__qualname__": name, "_reason": reason}
    return _StandIn(name.rpartition(".")[2], (), fields)
