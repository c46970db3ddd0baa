"""Something that happened in a cluster. The journal holds these: fields are only ever added."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from shoal.model.ids import NodeId, ObjectId, ProcessId, ip_of
from shoal.model.resources import NodeInfo
from shoal.model.specs import ActorSpec

INFO = "INFO"  # it went as planned
WARNING = "WARNING"  # it did not, and Shoal makes up for it
ERROR = "ERROR"  # something is lost, or may be. These are kept longest, and told to Kubernetes
SEVERITIES = (INFO, WARNING, ERROR)

NODE_JOINED = "NODE_JOINED"
NODE_DRAINING = "NODE_DRAINING"
NODE_LEFT = "NODE_LEFT"
NODE_DIED = "NODE_DIED"
DRAIN_INCOMPLETE = "DRAIN_INCOMPLETE"
ACTOR_RESTARTED = "ACTOR_RESTARTED"
ACTOR_MOVED = "ACTOR_MOVED"
ACTOR_NOT_SAVED = "ACTOR_NOT_SAVED"
MEMORY_KILL = "MEMORY_KILL"
OBJECTS_SPILLED = "OBJECTS_SPILLED"
SPILL_FAILED = "SPILL_FAILED"
GROUP_SCALED = "GROUP_SCALED"
WORK_STARVED = "WORK_STARVED"
KINDS = (
    NODE_JOINED, NODE_DRAINING, NODE_LEFT, NODE_DIED, DRAIN_INCOMPLETE,
    ACTOR_RESTARTED, ACTOR_MOVED, ACTOR_NOT_SAVED,
    MEMORY_KILL, OBJECTS_SPILLED, SPILL_FAILED, GROUP_SCALED, WORK_STARVED,
)  # fmt: skip

LONGEST_MESSAGE = 4000


class Event(Struct, omit_defaults=True):
    severity: str
    kind: str
    message: str
    node_id: NodeId | None = None
    job_id: ProcessId | None = None
    actor_id: ObjectId | None = None
    details: dict[str, Any] = {}  # what JSON can hold. Whoever fills it bounds it
    # The rest is filled in as it is added.
    time: float = 0.0
    reporter: NodeId | None = None  # the agent that saw it, or None for the head
    serial: int = 0  # counts that agent's events, so that a repeat is known
    number: int = 0  # counts the cluster's events, from 1


def actor_event(
    severity: str, kind: str, spec: ActorSpec, node_id: NodeId | None, what: str
) -> Event:
    """`what` goes on from the actor's name, as in "has moved."."""
    message = f"Actor {actor_title(spec)} ({spec.id.hex()}) {what}"
    return Event(severity, kind, message, node_id, spec.job_id, spec.id)


def node_event(severity: str, kind: str, info: NodeInfo, what: str) -> Event:
    message = f"Node {info.name or info.id.hex()} ({ip_of(info.id)}) {what}"
    return Event(severity, kind, message, info.id)


def actor_title(spec: ActorSpec) -> str:
    return f"{spec.class_name} {spec.name!r}" if spec.name else spec.class_name
