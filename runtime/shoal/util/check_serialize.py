"""Finding the part of an object that cannot be pickled."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType
from typing import IO, Any

from shoal.actor import ActorClass
from shoal.remote_function import RemoteFunction
from shoal.worker.serialization import serialize

_MAX_FAILURES = 20


@dataclass(eq=False)
class FailureTuple:
    obj: Any
    path: tuple[str, ...]  # the names that lead to it from the object that was inspected
    parent: Any

    @property
    def name(self) -> str:
        return self.path[-1] if self.path else "unknown"

    def __repr__(self) -> str:
        path = " -> ".join(self.path)
        return f"FailTuple({self.name} [path={path}, obj={self.obj!r}, parent={self.parent!r}])"


def inspect_serializability(
    base_obj: Any, name: str | None = None, depth: int = 3, print_file: IO[str] | None = None
) -> tuple[bool, set[FailureTuple]]:
    """Whether it can be sent to a task, and if not the parts to blame, `depth` levels down."""
    title = name or f"{base_obj!r:.100}"
    problem = _problem(base_obj)
    if problem is None:
        print(f"{title} can be serialized.", file=print_file)
        return True, set()
    failures: list[FailureTuple] = []
    _search(FailureTuple(base_obj, (name,) if name else (), None), depth, set(), failures)
    print(f"{title} cannot be serialized: {problem}", file=print_file)
    for failure in failures:
        where = " -> ".join(failure.path) or "the object itself"
        print(f"  {where}: {failure.obj!r:.100}", file=print_file)
    print("Create these inside the task or the actor, or register a serializer.", file=print_file)
    return False, set(failures)


def _problem(value: object) -> Exception | None:
    try:
        serialize(value)
    except Exception as error:
        return error
    return None


def _search(at: FailureTuple, depth: int, seen: set[int], failures: list[FailureTuple]) -> None:
    """An object is to blame when none of its parts is."""
    before = len(failures)
    above = seen | {id(at.obj)}
    for name, part in _parts(at.obj) if depth > 0 else ():
        if len(failures) >= _MAX_FAILURES:
            return
        if id(part) not in above and _problem(part) is not None:
            _search(FailureTuple(part, (*at.path, name), at.obj), depth - 1, above, failures)
    if len(failures) == before:
        failures.append(at)


def _parts(value: Any) -> Iterator[tuple[str, object]]:
    if isinstance(value, RemoteFunction):
        yield from _parts(value._function)
    elif isinstance(value, ActorClass):
        yield from _parts(value.__ray_actor_class__)
    elif inspect.isfunction(value):
        yield from _captured_by(value)
    elif inspect.ismethod(value):
        yield from (("__self__", value.__self__), ("__func__", value.__func__))
    elif isinstance(value, functools.partial):
        yield from (("func", value.func), *_parts(value.args), *value.keywords.items())
    elif isinstance(value, Mapping):
        yield from ((f"[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, (list, tuple, set, frozenset)):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    elif isinstance(value, type):
        for name, member in vars(value).items():
            if not inspect.isgetsetdescriptor(member) and name != "_abc_impl":
                yield name, getattr(member, "__func__", member)
        yield from ((base.__name__, base) for base in value.__bases__)
    else:
        yield from getattr(value, "__dict__", {}).items()
        for cls in type(value).__mro__:
            for name, member in vars(cls).items():
                if inspect.ismemberdescriptor(member) and hasattr(value, name):
                    yield name, getattr(value, name)
        yield "__class__", type(value)


def _captured_by(function: Any) -> Iterator[tuple[str, object]]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            yield name, cell.cell_contents
    for name in sorted(_names_in(code) & function.__globals__.keys()):
        yield name, function.__globals__[name]
    for name, parameter in inspect.signature(function, follow_wrapped=False).parameters.items():
        yield name, parameter.default


def _names_in(code: CodeType) -> set[str]:
    nested = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*nested)
