"""Asking running processes what they know, for the state API. Tags 190-229.

A `Survey` goes to the head, which sends its question to the agents, which send it to their
processes. Bodies are MessagePack of the types in `wire/reports.py`, and pass through unopened.
"""

from msgspec import Struct

from shoal.model.ids import ProcessId
from shoal.wire.messages.base import Message
from shoal.wire.messages.head import Request

# What drivers and workers answer.
RUNNING = "running"
TASKS = "tasks"
REFERENCES = "references"
HOLDINGS = "holdings"
EXPLANATION = "explanation"
UNFINISHED = "unfinished"
STOPS = "stops"
DEBUGGER = "debugger"
FAREWELL = "farewell"  # hand over now, since you may be killed
# What agents answer.
WORKERS = "workers"
STORES = "stores"
PINS = "pins"
ENVIRONMENTS = "environments"
SAMPLES = "samples"
LOG_FILES = "log files"
LOG_TEXT = "log text"
# What agents answer, with their processes' help if they can get it.
STACKS = "stacks"
PROFILE = "profile"
# What the head answers.
CENSUS = "census"


class Question(Struct, array_like=True):
    topic: str
    body: bytes = b""
    patience_s: float = 3.0  # with a process; an agent is given a little longer
    only: list[bytes] | None = None  # the nodes, or the processes, to ask
    skip: list[bytes] = []  # those that have just failed to answer
    hints: dict[ProcessId, bytes] = {}  # each goes to that process alone


class Findings(Struct, array_like=True):
    reports: list[tuple[bytes, bytes]] = []  # who, and the body
    gaps: list[tuple[bytes, str]] = []  # who is missing, and why


def unanswered(who: bytes, error: Exception) -> Findings:
    return Findings([], [(who, f"could not answer: {error!a}")])


class Survey(Request, tag=190):
    """Findings"""

    question: Question


class Inquire(Message, tag=191):
    serial: int
    question: Question


class Found(Message, tag=192):
    serial: int
    findings: Findings


class Batch(Struct, array_like=True):
    """Attempts that have ended."""

    count: int
    ended_at: float  # of the newest
    body: bytes  # a TaskReport


class TaskNews(Message, tag=193):
    """From an owner to the head, by way of its agent. One with no summary only goes that far."""

    process_id: ProcessId
    summary: bytes = b""  # a TaskReport of its totals and its oldest unfinished tasks
    successes: list[Batch] = []
    failures: list[Batch] = []
    anew: bool = False  # the batches sent before this will be sent again
    ended: bool = False  # set by the agent


class Measured(Message, tag=194):
    """Application metrics since the last such message, for the agent."""

    body: bytes
