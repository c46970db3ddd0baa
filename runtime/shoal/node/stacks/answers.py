"""The agent's answers to the questions for stacks and profiles."""

from __future__ import annotations

from shoal.node.stacks.profiles import Profiles
from shoal.node.stacks.reading import Answer, read_stacks
from shoal.node.stacks.subjects import Subjects
from shoal.wire.gathering import Gatherer
from shoal.wire.loop import Loop
from shoal.wire.messages.inspection import STACKS, Question


class Stacks:
    def __init__(self, loop: Loop, subjects: Subjects, gatherer: Gatherer) -> None:
        self._subjects = subjects
        self._gatherer = gatherer
        self._profiles = Profiles(loop, subjects, gatherer)

    def answer(self, question: Question, answer: Answer) -> None:
        if question.topic == STACKS:
            read_stacks(self._subjects, self._gatherer, question, answer)
        else:
            self._profiles.answer(question, answer)
