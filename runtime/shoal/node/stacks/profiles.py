"""Profiles of the node's processes: by py-spy, or else by each process itself.

A profile takes longer than a question may, so its question is put again until it is ready.
"""

from __future__ import annotations

import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial

from msgspec.msgpack import decode, encode

from shoal.node.stacks import py_spy
from shoal.node.stacks.frames import Framer
from shoal.node.stacks.reading import Answer, from_outside
from shoal.node.stacks.subjects import Subject, Subjects
from shoal.wire.gathering import SILENT, Gatherer
from shoal.wire.loop import Loop
from shoal.wire.messages.inspection import PROFILE, Findings, Question
from shoal.wire.stacks import PY_SPY, Frame, Samples, Sampling

_MAX_PROCESSES = 64  # at a time, over all profiles
_GRACE_S = 2.0
_KEPT_S = 30.0
_SHARE_OF_PATIENCE = 0.5


class Profiles:
    def __init__(self, loop: Loop, subjects: Subjects, gatherer: Gatherer) -> None:
        self._loop = loop
        self._subjects = subjects
        self._gatherer = gatherer
        self._runs: dict[bytes, list[Future[Samples]]] = {}

    def answer(self, question: Question, answer: Answer) -> None:
        """With None until it is ready."""
        order = decode(question.body, type=Sampling)
        if order.token not in self._runs:
            self._runs[order.token] = self._begin(order, self._subjects.among(question.only))
            self._loop.call_later(
                2 * order.duration_s + _KEPT_S, lambda: self._runs.pop(order.token)
            )
        answer(partial(_results, self._runs[order.token], _SHARE_OF_PATIENCE * question.patience_s))

    def _begin(self, order: Sampling, chosen: list[Subject]) -> list[Future[Samples]]:
        room = _MAX_PROCESSES - sum(not each.done() for run in self._runs.values() for each in run)
        threads, framer = ThreadPoolExecutor(_MAX_PROCESSES), Framer(order.internals)
        run = [threads.submit(self._profile, each, order, framer) for each in chosen[:room]]
        threads.shutdown(wait=False)
        for each in chosen[room:]:
            run.append(Future())
            note = f"It is left out: a node profiles {_MAX_PROCESSES} processes at a time."
            run[-1].set_result(Samples(each.link.peer, read_by="", note=note))
        return run

    # On other threads

    def _profile(self, subject: Subject, order: Sampling, framer: Framer) -> Samples:
        try:
            if not subject.pid:
                raise OSError("it is in another container than its node")
            samples = Samples(subject.link.peer, py_spy.record(subject.pid, order), PY_SPY)
        except TimeoutError as error:
            return Samples(subject.link.peer, read_by="", note=f"It is left out: {error}.")
        except OSError as refusal:
            samples = self._from_inside(subject, order, refusal)
        counts: Counter[tuple[Frame, ...]] = Counter()
        for frames, count in samples.stacks:
            counts[tuple(framer.tidy(frames))] += count
        samples.stacks = [(list(frames), count) for frames, count in counts.items() if frames]
        return samples

    def _from_inside(self, subject: Subject, order: Sampling, refusal: OSError) -> Samples:
        found: Future[Findings] = Future()
        question, wait_s = Question(PROFILE, encode(order)), order.duration_s + _GRACE_S
        self._loop.call_from_thread(
            lambda: self._gatherer.ask([subject.link], question, wait_s, found.set_result)
        )
        findings = found.result()
        for _, body in findings.reports:
            samples = decode(body, type=Samples)
            samples.note = f"It sampled itself, and so has no native frames: {refusal}."
            return samples
        if not findings.gaps:
            return Samples(subject.link.peer, read_by="", note="It has ended.")
        is_silent = findings.gaps[0][1] == SILENT
        process = from_outside(subject, is_silent, False, time.monotonic() + _GRACE_S)
        count = round(order.duration_s * order.rate_hz)
        note = process.note or f"It did not answer, so one stack stands for all: {refusal}."
        stacks = [(thread.frames, count) for thread in process.threads]
        return Samples(subject.link.peer, stacks, process.read_by, note)


def _results(run: list[Future[Samples]], patience_s: float) -> list[Samples] | None:
    return None if wait(run, patience_s).not_done else [each.result() for each in run]
