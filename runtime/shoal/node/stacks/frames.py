"""Making frames readable: whose code each is, its line, and leaving out Shoal's own."""

from __future__ import annotations

import os
import sysconfig
import tokenize
from contextlib import suppress
from pathlib import Path

from shoal.model.settings import MIB
from shoal.wire.stacks import LIBRARY, PYTHON, SHOAL, USER, Frame

_SHOAL = f"{Path(__file__).parents[2]}/"
_FORKS = f"{_SHOAL}processes/"
_PYTHON = (f"{sysconfig.get_path('stdlib')}/", "<frozen ")
_MAX_DEPTH = 300
_MAX_CODE_CHARS = 200
_MAX_SOURCE_BYTES = 4 * MIB


class Framer:
    """For one question, so that it reads each file as it is then, and keeps none."""

    def __init__(self, internals: bool) -> None:
        self._internals = internals
        self._sources: dict[str, list[str]] = {}
        self._made: dict[Frame, Frame] = {}

    def tidy(self, frames: list[Frame], runs_call: bool = False) -> list[Frame]:
        """Empty for a thread that is all Shoal's and Python's, unless it is known to run a call."""
        if not self._internals:
            frames = _trimmed(frames, runs_call)
        if (extra := len(frames) - _MAX_DEPTH) > 1:
            gap = Frame(f"({extra} more frames)", "", 0)
            frames = [*frames[: _MAX_DEPTH // 2], gap, *frames[-_MAX_DEPTH // 2 :]]
        return [self._made.get(each) or self._make(each) for each in frames]

    def _make(self, frame: Frame) -> Frame:
        if frame.file not in self._sources:
            self._sources[frame.file] = _source(frame.file)
        lines = self._sources[frame.file]
        code = lines[frame.line - 1].strip() if 0 < frame.line <= len(lines) else ""
        made = Frame(frame.function, frame.file, frame.line, _origin(frame), code[:_MAX_CODE_CHARS])
        self._made[frame] = made
        return made


def _origin(frame: Frame) -> str:
    file = frame.file
    if file.startswith(_SHOAL):
        return SHOAL
    if "/site-packages/" in file or "/dist-packages/" in file:
        return LIBRARY
    is_native = not frame.line or file.endswith((".c", ".h", ".cc", ".cpp"))
    return PYTHON if file.startswith(_PYTHON) or is_native else USER


def _trimmed(frames: list[Frame], runs_call: bool) -> list[Frame]:
    """From the program's first frame, to the one through which it has called Shoal."""
    forked = [index for index, each in enumerate(frames) if each.file.startswith(_FORKS)]
    frames = frames[forked[-1] + 1 :] if forked else frames
    origins = list(map(_origin, frames))
    own = [index for index, origin in enumerate(origins) if origin in (USER, LIBRARY)]
    if not own:
        return frames if runs_call else []
    inside = origins[own[-1] :]
    return frames[own[0] : own[-1] + inside.index(SHOAL) + 1 if SHOAL in inside else None]


def _source(path: str) -> list[str]:
    with suppress(OSError, SyntaxError, ValueError):
        if os.path.isabs(path) and os.path.isfile(path):
            if os.path.getsize(path) <= _MAX_SOURCE_BYTES:
                with tokenize.open(path) as file:
                    return file.readlines()
    return []
