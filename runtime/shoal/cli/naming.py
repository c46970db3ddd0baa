"""Short ids and names in the filters and the tables of the commands that list things."""

from __future__ import annotations

from shoal.model import ids, short_ids
from shoal.util.state.cluster import parse_id
from shoal.util.state.filters import AnyOf, UserFilter
from shoal.util.state.names import UnknownName, drivers_of, resolve
from shoal.util.state.source import Source
from shoal.wire.job_records import SUPERVISORS_NAMESPACE
from shoal.wire.messages.head import ActorRow, ListActors

# The fields that hold ids, and of what.
_RESOURCE_OF = {
    "actor_id": "actors",
    "creator_job_id": "jobs",
    "driver_node_id": "nodes",
    "job_id": "jobs",
    "node_id": "nodes",
    "object_id": "objects",
    "parent_task_id": "tasks",
    "placement_group_id": "placement_groups",
    "task_id": "tasks",
    "worker_id": "workers",
}
_NUMBERED = ("actors", "objects", "placement_groups", "tasks")
_WITH_SUPERVISORS = ("actors", "tasks", "workers")
# To filter for one of these is to ask for whatever has it.
_NAMING = {
    "actor_id", "class_name", "func_or_class_name", "job_id", "name", "pid", "ray_namespace",
    "task_id", "worker_id", "worker_pid",
}  # fmt: skip


def shown(field: str, value: object) -> object:
    """A field's value, for a table."""
    if field not in _RESOURCE_OF or not isinstance(value, str) or not value:
        return value
    if _RESOURCE_OF[field] in _NUMBERED:
        return short_ids.of_object(bytes.fromhex(value))
    return value[: short_ids.DIGITS]


def with_full_ids(source: Source, filters: list[UserFilter]) -> list[UserFilter]:
    return [(field, how, _in_full(source, field.lower(), value)) for field, how, value in filters]


def _in_full(source: Source, field: str, text: str) -> object:
    if (resource := _RESOURCE_OF.get(field)) is None or text.lower() == "none":
        return text
    try:
        named = resolve(source, text, resource)
    except UnknownName:
        if _is_whole(resource, parse_id(text)):  # rows can outlast what they name
            return text
        raise
    if resource != "jobs":
        return named.id
    return AnyOf(ids.job_name(row.spec.id) for row in drivers_of(source, named))


def _is_whole(resource: str, some_id: bytes) -> bool:
    if resource == "jobs":
        return 2 * len(some_id) == short_ids.DIGITS
    return (
        ids.is_object_id(some_id) if resource in _NUMBERED else ids.is_node_id(ids.node_of(some_id))
    )


def without_supervisors(
    source: Source, resource: str, filters: list[UserFilter]
) -> list[UserFilter]:
    """The actor that runs a submitted job's command has a job of its own, with nothing else."""
    is_asked_for = any(how == "=" and field.lower() in _NAMING for field, how, _ in filters)
    if resource not in _WITH_SUPERVISORS or is_asked_for:
        return filters
    specs = (row.spec for row in source.ask(ListActors(), list[ActorRow]))
    jobs = AnyOf(ids.job_name(s.job_id) for s in specs if s.namespace == SUPERVISORS_NAMESPACE)
    return [*filters, ("job_id", "!=", jobs)] if jobs else filters
