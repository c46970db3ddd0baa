"""The stacks of the node's processes.

Each is asked first, since only it knows which call a thread runs and what that waits for. One that
is silent is read by py-spy, or else signalled.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from msgspec.msgpack import decode

from shoal.node.stacks import py_spy, signalling
from shoal.node.stacks.frames import Framer
from shoal.node.stacks.subjects import Subject, Subjects
from shoal.wire.gathering import SILENT, Gatherer
from shoal.wire.messages.inspection import STACKS, Findings, Question
from shoal.wire.stacks import FAULTHANDLER, PY_SPY, Frame, Look, Process, Thread

_SHARE_FOR_ASKING = 0.3
_AT_ONCE = 8

# Has something read on another thread, and gives that as the node's answer.
Answer = Callable[[Callable[[], object]], object]


def read_stacks(subjects: Subjects, gatherer: Gatherer, question: Question, answer: Answer) -> None:
    look, deadline = decode(question.body, type=Look), time.monotonic() + question.patience_s
    chosen = subjects.among(question.only)
    if look.job_ids is not None:
        chosen = [each for each in chosen if each.job_id in look.job_ids]
    gatherer.ask(
        [each.link for each in chosen],
        Question(STACKS),
        _SHARE_FOR_ASKING * question.patience_s,
        lambda findings: answer(partial(_complete, chosen, findings, look, deadline)),
    )


def _complete(
    chosen: list[Subject], findings: Findings, look: Look, deadline: float
) -> list[Process]:
    said, gaps = dict(findings.reports), dict(findings.gaps)

    def read(subject: Subject) -> Process:
        if (body := said.get(subject.link.peer)) is None:
            return from_outside(subject, gaps[subject.link.peer] == SILENT, look.native, deadline)
        process = decode(body, type=Process)
        if look.native:
            _add_native_frames(process, subject.pid, deadline)
        return process

    with ThreadPoolExecutor(_AT_ONCE) as threads:
        living = [each for each in chosen if each.link.peer in said or each.link.peer in gaps]
        processes = list(threads.map(read, living))
    framer = Framer(look.internals)
    for process in processes:
        for thread in process.threads:
            thread.frames = framer.tidy(thread.frames, bool(thread.call or thread.holds_gil))
        process.threads = [each for each in process.threads if each.frames]
    return processes


def from_outside(subject: Subject, is_silent: bool, native: bool, deadline: float) -> Process:
    link, job_id, pid, is_driver, actor_id = subject
    process = Process(link.peer, job_id, pid, is_driver, actor_id, is_silent=is_silent)
    try:
        process.threads, process.read_by = _by_py_spy(pid, native, deadline), PY_SPY
    except OSError as refusal:
        try:
            if not (pid and is_silent):
                raise OSError("it could not answer") from None
            process.threads, process.read_by = _by_signal(pid, deadline), FAULTHANDLER
            process.note = f"There are no native frames: {refusal}." * native
        except OSError as error:
            process.read_by, process.note = "", f"Its stack cannot be read: {refusal}, and {error}."
    return process


def _by_py_spy(pid: int, native: bool, deadline: float) -> list[Thread]:
    if not pid:
        raise OSError("it is in another container than its node")
    return py_spy.dump(pid, native, max(0.6 * (deadline - time.monotonic()), 0.01))


def _by_signal(pid: int, deadline: float) -> list[Thread]:
    return [
        Thread(f"Thread {number}" if number else "MainThread", [Frame(*each) for each in frames])
        for number, frames in enumerate(signalling.dump(pid, deadline))
    ]


def _add_native_frames(process: Process, pid: int, deadline: float) -> None:
    try:
        outside = _by_py_spy(pid, True, deadline)
    except OSError as error:
        process.note = f"There are no native frames: {error}."
        return
    names = [each.name for each in outside]
    for thread in process.threads:
        if not thread.is_coroutine and names.count(thread.name) == 1:
            thread.frames = outside[names.index(thread.name)].frames
