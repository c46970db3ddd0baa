"""Which of the program's variables lead to references, and to arrays that lie in the store.

Nothing is recorded for this. It starts from the actor's attributes, the program's globals and every
thread's locals, and goes breadth first, so that what is near is found even if time runs out. The
program runs on meanwhile, and none of its code is called: no `__len__`, `__iter__` or property.
"""

from __future__ import annotations

import gc
import linecache
import os
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from inspect import CO_OPTIMIZED
from itertools import islice
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from shoal.wire.gathering import Slices
from shoal.wire.holdings import Line, Variable
from shoal.worker.execution.context import Execution
from shoal.worker.object_ref import ObjectRef

_SLICE = 3000
_MOST_ITEMS = 1_000_000  # of one container
_MOST_STEPS_NAMED = 3
_MOST_LINES = 3
_MOST_CODE_CHARS = 200
_CONTAINERS = (list, tuple, dict, deque, set, frozenset)
# By id, since to hash a class may call its metaclass.
_BARREN_IDS = frozenset(map(id, (int, float, str, bytes, bool, complex, type(None), bytearray)))
_NOT_ENTERED = (type, ModuleType, FunctionType, MethodType, FrameType, CodeType)
_ENGINE = ("shoal.worker", "shoal.wire", "shoal.store", "shoal.client")
_SHOAL = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_NOT_THE_PROGRAM = (_SHOAL, sysconfig.get_path("stdlib") + os.sep, "<frozen ")
_SEES_ITS_LOCALS = frozenset({"locals", "vars", "exec", "eval"})
_GROWS = (
    r"(\[.*\])?(\.(append|appendleft|extend|add|insert|setdefault|update)\(| *\+=)|\[.*\] *=[^=]"
)


class Path(NamedTuple):
    name: str
    scope: str
    file: str
    type: str
    steps: int = 0

    def describe(self) -> Variable:
        lines = _changed_at(self.file, self.name)
        return Variable(_text(self.name), _text(self.scope), self.type, lines)


def walk(
    execution: Execution,
    on_ref: Callable[[Path, ObjectRef[Any]], object],
    on_view: Callable[[Path, memoryview], object],
    is_done: Callable[[set[bytes]], bool],
) -> Slices[None]:
    """The longest variable is the first to meet what several hold, and a lone one the last.

    `is_done` is given the ids of the lone references, which it need not wait for.
    """
    roots = sorted(_roots(execution), key=lambda root: -_length(root[1]))
    lone = [root for root in roots if type(root[1]) is ObjectRef]
    queue = deque((path, [value]) for path, value in roots if type(value) is not ObjectRef)
    array: Any = getattr(sys.modules.get("numpy"), "ndarray", ())
    seen: set[int] = set()
    steps = 0
    lone_ids = {ref._entry.id for _, ref in lone}
    del roots
    while queue and not is_done(lone_ids):
        path, values = queue.popleft()
        for value in values:
            if not (steps := steps + 1) % _SLICE and (yield):
                queue.clear()
                break
            if (kind := type(value)) is ObjectRef:
                on_ref(path, value)
            elif id(kind) in _BARREN_IDS or id(value) in seen:
                continue
            elif kind is memoryview or issubclass(kind, array):
                while issubclass(type(value), array):
                    value = array.base.__get__(value)
                if type(value) is memoryview:
                    on_view(path, value)
            else:
                seen.add(id(value))
                queue.extend(_inside(path, value))
    for path, ref in lone:
        on_ref(path, ref)


def _length(value: object) -> int:
    kinds: Iterable[Any] = _CONTAINERS
    return next((kind.__len__(value) for kind in kinds if issubclass(type(value), kind)), 0)


def _inside(path: Path, value: Any) -> Iterator[tuple[Path, list[Any]]]:
    kind = type(value)
    if issubclass(kind, _CONTAINERS):
        base: Any = next(each for each in _CONTAINERS if issubclass(kind, each))
        views = (dict.keys(value), dict.values(value)) if base is dict else (base.__iter__(value),)
        for view in views:
            with suppress(RuntimeError):  # it has changed size
                items = list(islice(view, _MOST_ITEMS))
                if not _BARREN_IDS.issuperset(map(id, map(type, items))):
                    yield path, items
    elif not issubclass(kind, _NOT_ENTERED) and not str(kind.__module__).startswith(_ENGINE):
        file = _file_of(kind)
        if file and path.steps < _MOST_STEPS_NAMED and (attributes := _attributes(value)):
            stem = path.name if path.type == kind.__name__ else f"{path.name}[...]"
            for name, inner in attributes:
                step = Path(f"{stem}.{name}", path.scope, file, _type(inner), path.steps + 1)
                yield step, [inner]
        else:
            yield path, gc.get_referents(value)


def _type(value: object) -> str:
    return type(value).__name__


def _attributes(value: object) -> list[tuple[Any, Any]]:
    try:
        return list(dict.items(object.__getattribute__(value, "__dict__")))
    except Exception:  # it has slots
        return []


def _methods(kind: type) -> list[FunctionType]:
    members = (each for base in kind.__mro__ for each in list(vars(base).values()))
    return [each for each in members if type(each) is FunctionType]


def _file_of(kind: type) -> str:
    """Empty for a library's class. One that came by value has no module to ask."""
    files = (each.__code__.co_filename for each in _methods(kind))
    return next((file for file in files if _is_program(file) and file != "<string>"), "")


def _is_program(file: str) -> bool:
    is_installed = "/site-packages/" in file or "/dist-packages/" in file
    return not (is_installed or file.startswith(_NOT_THE_PROGRAM))


def _roots(execution: Execution) -> Iterator[tuple[Path, Any]]:
    def named(items: Iterable[tuple[Any, Any]], scope: str, file: str, prefix: str = "") -> Any:
        for name, value in items:
            if id(type(value)) not in _BARREN_IDS and name != "__builtins__":
                yield Path(f"{prefix}{name}", scope, file, _type(value)), value

    functions = list(execution.inbox.functions.values()) if execution.inbox else []
    if (instance := execution.instance) is not None:
        kind = type(instance)
        scope = f"an attribute of {kind.__name__}"
        yield from named(_attributes(instance), scope, _file_of(kind), "self.")
        functions += _methods(kind)
    spaces: dict[int, tuple[dict[str, Any], str]] = {}
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and type(named_file := vars(module).get("__file__")) is str:
            if _is_program(named_file):
                spaces[id(vars(module))] = vars(module), named_file
    for function in functions:  # those that came by value have globals of their own
        if type(function) is FunctionType and _is_program(file := function.__code__.co_filename):
            spaces.setdefault(id(function.__globals__), (function.__globals__, file))
    calls = []
    for thread, frame in _frames():
        code = frame.f_code
        if _is_program(code.co_filename) or frame.f_globals.get("__name__") == "__main__":
            spaces.setdefault(id(frame.f_globals), (frame.f_globals, code.co_filename))
        if code.co_flags & CO_OPTIMIZED and not code.co_filename.startswith(_NOT_THE_PROGRAM):
            calls.append((thread, frame))
    # Callers first, since to read a frame is to leave a copy in its callee.
    read = [(frame.f_code, _locals(thread, frame)) for thread, frame in reversed(calls)]
    for code, items in reversed(read):
        yield from named(
            items, f"a local of {code.co_name} in {code.co_filename}", code.co_filename
        )
    for space, file in spaces.values():
        items = list(space.items())
        yield from named(items, f"a global of {file}", file)
        for name, value in items:
            if issubclass(type(value), type) and _file_of(value):
                members = list(vars(value).items())
                yield from named(members, f"a class attribute in {file}", file, f"{name}.")


def _frames() -> Iterator[tuple[int, FrameType]]:
    frame: FrameType | None
    for thread, frame in sys._current_frames().items():  # noqa: SLF001
        while frame is not None:
            yield thread, frame
            frame = frame.f_back


def _locals(thread: int, frame: FrameType) -> list[tuple[str, Any]]:
    """Before Python 3.13, to read them leaves a copy in the frame, which would keep them alive."""
    snapshot = frame.f_locals
    items = list(snapshot.items())
    is_in_use = frame.f_trace is not None or not _SEES_ITS_LOCALS.isdisjoint(frame.f_code.co_names)
    if type(snapshot) is dict and not is_in_use and not _is_with_its_callee(thread, frame):
        snapshot.clear()
    return items


def _is_with_its_callee(thread: int, frame: FrameType) -> bool:
    """As a profiler's hook returns, Python deletes the locals that the copy has lost."""
    callee, each = None, sys._current_frames().get(thread)  # noqa: SLF001
    while each is not None and each is not frame:
        callee, each = each, each.f_back
    if each is None or callee is None or not callee.f_code.co_flags & CO_OPTIMIZED:
        return False
    return id(frame) in map(id, list(callee.f_locals.values()))


def _changed_at(file: str, name: str) -> tuple[Line, ...]:
    """The lines that add to something of this name, or else those that assign it."""
    stem, _, last = name.rpartition(".")
    word = (r"\." if stem else r"(?<![\w.])") + re.escape(last)
    source = [(n, text) for n, text in enumerate(linecache.getlines(file), 1) if last in text]
    for change in (_GROWS, r"(:[^=]+)? *=[^=]"):
        pattern = re.compile(f"^[^#]*?{word}(?:{change})")
        found = [line_at(file, n) for n, text in source if pattern.match(text[:_MOST_CODE_CHARS])]
        if found:
            return tuple(found[:_MOST_LINES])
    return ()


def line_at(file: str, line: int, function: str = "") -> Line:
    code = linecache.getline(file, line).strip()[:_MOST_CODE_CHARS]
    return Line(_text(file), line, function, _text(code))


def _text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
