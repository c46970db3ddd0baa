"""Answering the questions for stacks, profiles, unfinished tasks, holdings and debuggers."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial

from msgspec.msgpack import decode

from shoal.model.ids import ProcessId
from shoal.wire.frames import encode
from shoal.wire.gathering import CUT_SHORT, Scan, Slices
from shoal.wire.loop import Loop
from shoal.wire.messages import inspection as wire
from shoal.wire.stacks import Exchange, Samples, Sampling, Transcript
from shoal.worker.execution.context import Execution
from shoal.worker.introspection import sampler, stops, threads, unfinished
from shoal.worker.objects import Objects
from shoal.worker.ownership.owner import Owner
from shoal.worker.waiting import Waiter

_SHARE_OF_PATIENCE = 0.7


class Introspector:
    def __init__(
        self,
        loop: Loop,
        job_id: ProcessId,
        owner: Owner,
        objects: Objects,
        execution: Execution,
        waiter: Waiter,
    ) -> None:
        self._loop = loop
        self._job_id = job_id
        self._owner = owner
        self._objects = objects
        self._execution = execution
        self._waiter = waiter

    def answer(self, question: wire.Question, reply: Callable[[wire.Findings], object]) -> None:
        loop, own_id = self._loop, self._owner.id

        def done(report: object, cut_short: bool = False) -> None:
            reply(wire.Findings([(own_id, encode(report))], [(own_id, CUT_SHORT)] * cut_short))

        def sampled(stacks: sampler.Stacks) -> None:
            loop.call_from_thread(partial(done, Samples(own_id, stacks)))

        def exchange(turn: Exchange) -> None:
            terminal, patience_s = stops.terminals.get(turn.stop_id), question.patience_s / 4
            said = terminal.exchange(turn, patience_s) if terminal else Transcript(is_over=True)
            loop.call_from_thread(partial(done, said))

        if question.topic == wire.STACKS:
            done(threads.describe(own_id, self._job_id, self._execution, self._waiter))
        elif question.topic == wire.PROFILE:
            sampler.start(decode(question.body, type=Sampling), sampled)
        elif question.topic == wire.STOPS:
            done([each.stop for each in list(stops.terminals.values()) if not each.is_over])
        elif question.topic == wire.DEBUGGER:
            turn = decode(question.body, type=Exchange)
            threading.Thread(target=exchange, args=(turn,), name="shoal-debug", daemon=True).start()
        else:
            work = self._long_read(question)
            patience_s = _SHARE_OF_PATIENCE * question.patience_s
            Scan(loop, work, patience_s, done, lambda error: reply(wire.unanswered(own_id, error)))

    def _long_read(self, question: wire.Question) -> Slices[object]:
        owners, hint = [self._owner, *self._execution.estates()], question.hints.get(self._owner.id)
        if question.topic != wire.HOLDINGS:
            return unfinished.trace(owners, decode(hint or encode([]), type=list[bytes]))
        from shoal.worker.introspection.holdings import describe_holdings

        self._objects.settle()
        return describe_holdings(owners, self._objects, self._execution, has_pins=bool(hint))
