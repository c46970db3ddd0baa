"""Stacks, as `shoal stack` and the dashboard show them."""

from __future__ import annotations

from msgspec import Struct

from shoal.model import ids
from shoal.util.debugging.looking import Scene, duration
from shoal.util.debugging.targets import Target
from shoal.util.state.source import Source
from shoal.wire.stacks import Frame, Process, Thread


class Line(Struct):
    function: str
    file: str
    line: int
    code: str  # empty if the file is not on the node
    origin: str  # "user", "library", "python" or "shoal"

    @classmethod
    def of(cls, frame: Frame) -> Line:
        return cls(frame.function, frame.file, frame.line, frame.code, frame.origin)


class ThreadStack(Struct):
    name: str
    summary: str
    is_coroutine: bool
    holds_gil: bool
    task_id: str | None
    task_name: str | None
    running_s: float | None
    frames: list[Line]  # the outermost first


class ProcessStacks(Struct):
    title: str
    worker_id: str
    pid: int
    node_id: str
    node_name: str
    job_id: str
    actor_id: str | None
    read_by: str
    note: str
    threads: list[ThreadStack]  # none if it is idle


def read_stacks(
    source: Source, target: Target, internals: bool = False, native: bool = False
) -> list[ProcessStacks]:
    """Drivers first, and idle processes last."""
    scene = Scene(source, target, internals, native)
    scene.processes.sort(key=lambda each: (not each.threads, not each.is_driver, each.pid))
    return [_describe(scene, process, target) for process in scene.processes]


def _describe(scene: Scene, process: Process, target: Target) -> ProcessStacks:
    threads = process.threads
    if any(each.call and each.call.id in target.task_ids for each in threads):
        threads = [each for each in threads if not each.call or each.call.id in target.task_ids]
    threads = sorted(threads, key=lambda each: (not each.call, each.name != "MainThread"))
    notes = [process.note]
    if process.is_silent and process.read_by:
        notes.insert(0, f"It does not answer, so {process.read_by} has read it.")
    return ProcessStacks(
        scene.title(process),
        process.id.hex(),
        process.pid,
        ids.node_of(process.id).hex(),
        scene.node_name(process.id),
        ids.job_name(process.job_id),
        process.actor_id.hex() if process.actor_id else None,
        process.read_by,
        " ".join(filter(None, notes)),
        [_thread(each, process.is_silent) for each in threads],
    )


def _thread(thread: Thread, is_silent: bool) -> ThreadStack:
    call, facts = thread.call, []
    if call is not None:
        facts.append(f"runs {call.name}")
        if call.running_s is not None:
            time = duration(call.running_s)
            facts.append(f"submitted {time} ago" if is_silent else f"for {time}")
    if thread.holds_gil:
        facts.append("holds the GIL")
    if thread.is_in_debugger:
        facts.append("is held for `shoal debug`")
    return ThreadStack(
        thread.name,
        ", ".join(facts),
        thread.is_coroutine,
        thread.holds_gil,
        call.id.hex() if call else None,
        call.name if call else None,
        call.running_s if call else None,
        list(map(Line.of, thread.frames)),
    )
