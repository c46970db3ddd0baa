"""Requests about the cluster's events. Tags 290-299."""

from shoal.model.events import Event
from shoal.wire.messages.base import Message
from shoal.wire.messages.head import Request


class AddEvent(Request, tag=290):
    """From an agent."""

    event: Event


class PassOnEvents(Message, tag=292):
    """From an agent that leaves to one that stays: the head has not answered these."""

    events: list[Event]


class GetLastError(Request, tag=293):
    """int: the number of the latest event that is an error, or 0."""


class ListEvents(Request, tag=291):
    """list[Event], in the order in which the head learnt of them."""

    after: int = 0  # only those with a higher number
    severity: str = ""  # only those of this one
    limit: int | None = None  # the first so many


class SetGroupSizes(Request, tag=294):
    """How many replicas each worker group is meant to have, in place of the last such request."""

    sizes: dict[str, int]
