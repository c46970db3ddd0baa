"""Sampling processes for a while, and adding their stacks up to a tree."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from shoal.model import ids
from shoal.util.debugging.looking import Scene
from shoal.util.debugging.stacks import Line
from shoal.util.debugging.targets import Target
from shoal.util.state.exception import InvalidQuery
from shoal.util.state.source import Source
from shoal.wire.messages.inspection import PROFILE
from shoal.wire.stacks import ITSELF, PYTHON, SHOAL, Frame, Process, Samples, Sampling

MAX_DURATION_S = 300
MAX_RATE_HZ = 1000
_PATIENCE_S = 3.0
_GRACE_S = 20.0
_HOTTEST = 10
_SMALLEST_SHARE = 0.0005  # narrower boxes could not be seen
_MAX_DEPTH = 200  # JSON's readers recurse


class Box(Struct):
    """A frame under its callers. The top two levels are the whole, and kinds of process."""

    name: str
    samples: int = 0
    file: str = ""
    line: int = 0
    code: str = ""
    origin: str = ""
    children: list[Box] = []


class Hot(Struct):
    line: Line
    samples: int


class Profile(Struct):
    duration_s: int
    rate_hz: int
    processes: int
    notes: list[str]
    hottest: list[Hot]  # each sample counts for its innermost line that is not Python's or Shoal's
    root: Box


def take_profile(
    source: Source,
    target: Target,
    duration_s: int = 5,
    rate_hz: int = 100,
    on_cpu: bool = False,
    internals: bool = False,
    native: bool = False,
) -> Profile:
    if not 1 <= duration_s <= MAX_DURATION_S:
        raise InvalidQuery(f"The duration must be 1 to {MAX_DURATION_S} s, not {duration_s}.")
    if not 1 <= rate_hz <= MAX_RATE_HZ:
        raise InvalidQuery(f"The rate must be 1 to {MAX_RATE_HZ} a second, not {rate_hz}.")
    scene = Scene(source, target)
    # Busy ones first, in case a node cannot take them all.
    chosen = {each.id: each for each in sorted(scene.processes, key=lambda p: not p.threads)}
    if not chosen:
        raise InvalidQuery(" ".join(source.missing()) or "There is no process to profile.")
    order = Sampling(os.urandom(16), duration_s, rate_hz, on_cpu, internals, native)
    stacks: Counter[tuple[str, tuple[Frame, ...]]] = Counter()
    notes: dict[str, list[Process]] = {}
    count = 0
    for samples in _collect(source, order, list(chosen)):
        process = chosen[samples.id]
        count += bool(samples.read_by)
        if samples.note and (native or samples.read_by != ITSELF):
            notes.setdefault(samples.note, []).append(process)
        title = scene.title(process) if process.is_driver or process.actor_id else "Tasks"
        for frames, times in samples.stacks:
            stacks[title, tuple(frames)] += times
    texts = [f"{_name(scene, processes)}: {note}" for note, processes in notes.items()]
    return Profile(duration_s, rate_hz, count, texts, _hottest(stacks), tree_of(stacks))


def _collect(source: Source, order: Sampling, processes: list[bytes]) -> Iterator[Samples]:
    give_up_at = time.monotonic() + 2 * order.duration_s + _GRACE_S
    while processes and time.monotonic() < give_up_at:
        reports = source.survey(PROFILE, list[Samples] | None, order, processes, None, _PATIENCE_S)
        at_work = {node_id for node_id, samples in reports if samples is None}
        processes = [each for each in processes if ids.node_of(each) in at_work]
        yield from (each for _, samples in reports for each in samples or ())
    if processes:
        source.caveats.append(f"The profiles of {len(processes)} processes did not come in time.")


def _name(scene: Scene, processes: list[Process]) -> str:
    first, more = processes[0], len(processes) - 1
    where = f"{scene.title(first)}, pid {first.pid} on {scene.node_name(first.id)}"
    return where + f", and {more} more" * bool(more)


def _hottest(stacks: Counter[tuple[str, tuple[Frame, ...]]]) -> list[Hot]:
    counts: Counter[Frame] = Counter()
    for (_, frames), times in stacks.items():
        own = [each for each in frames if each.origin not in (PYTHON, SHOAL)]
        counts[(own or frames)[-1]] += times
    return [Hot(Line.of(frame), times) for frame, times in counts.most_common(_HOTTEST)]


def tree_of(stacks: Counter[tuple[str, tuple[Frame, ...]]]) -> Box:
    root = Box("all", stacks.total())
    boxes: dict[tuple[int, Frame], Box] = {}
    for (title, frames), times in stacks.items():
        parent = root
        for frame in (Frame(title, "", 0, ""), *frames[:_MAX_DEPTH]):
            if (box := boxes.get((id(parent), frame))) is None:
                box = Box(frame.function, 0, frame.file, frame.line, frame.code, frame.origin)
                boxes[id(parent), frame] = box
                parent.children.append(box)
            box.samples += times
            parent = box
    for box in (root, *boxes.values()):
        wide = [each for each in box.children if each.samples >= _SMALLEST_SHARE * root.samples]
        box.children = sorted(wide, key=lambda each: (-each.samples, each.name))
    return root
