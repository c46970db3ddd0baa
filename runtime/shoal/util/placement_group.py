"""Placement groups: bundles of resources that are reserved together."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from shoal.calling.options import check_amount, check_name, check_resource_name
from shoal.calling.strategies import Group
from shoal.lifecycle import connected
from shoal.model.ids import PlacementGroupID
from shoal.model.resources import GPU, NODE_ID_LABEL, Demand, to_amounts, to_floats
from shoal.model.specs import GroupSpec
from shoal.scheduling.labels import check_selector
from shoal.wire.messages.head import FindGroup, GroupRow, ListGroups
from shoal.worker.object_ref import ObjectRef
from shoal.worker.session import session

STRATEGIES = ("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD")

_SCHEDULING_STATES = {"CREATED": "FINISHED", "REMOVED": "REMOVED"}


class PlacementGroup(Group):
    def __init__(
        self, id: PlacementGroupID, bundle_cache: list[dict[str, float]] | None = None
    ) -> None:
        self.id = id
        self.bundle_cache = bundle_cache

    @staticmethod
    def empty() -> PlacementGroup:
        return PlacementGroup(PlacementGroupID(b""))

    @property
    def bundle_specs(self) -> list[dict[str, float]]:
        if self.bundle_cache is None:
            if (row := connected().ask(FindGroup(self.id.binary()), GroupRow | None)) is None:
                raise ValueError(f"There is no placement group {self.id.hex()}.")
            self.bundle_cache = _bundles(row)
        return self.bundle_cache

    @property
    def bundle_count(self) -> int:
        return len(self.bundle_specs)

    def ready(self) -> ObjectRef[PlacementGroup]:
        """A reference that has this group as its value, once all its bundles are reserved."""
        return connected().groups.ready(self.id.binary(), _Unchecked(self))

    def wait(self, timeout_seconds: float = 30) -> bool:
        """Whether all its bundles are reserved, after waiting at most this long."""
        return connected().groups.wait(self.id.binary(), timeout_seconds)

    def __reduce__(self) -> tuple[Any, ...]:
        if session.backend is not None and not self.is_empty:
            session.backend.groups.wait_until_known(self.id.binary())
        return _Unchecked(self).__reduce__()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PlacementGroup) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"PlacementGroup({self.id.hex()})"


class _Unchecked:
    """Pickles as the group, without waiting for the head to know of it."""

    def __init__(self, group: PlacementGroup) -> None:
        self._group = group

    def __reduce__(self) -> tuple[Any, ...]:
        return PlacementGroup, (self._group.id, self._group.bundle_cache)


def _bundles(row: GroupRow) -> list[dict[str, float]]:
    return [to_floats(bundle.amounts) for bundle in row.spec.bundles]


def _check_bundle(index: int, bundle: object) -> None:
    if not isinstance(bundle, dict):
        raise ValueError(f"bundles[{index}] must be a dict of resources, not {bundle!r}.")
    for name, amount in bundle.items():
        check_resource_name(f"bundles[{index}]", name)
        check_amount(f"bundles[{index}][{name!r}]", amount, is_gpu=name == GPU)
    if not any(bundle.values()):
        raise ValueError(f"bundles[{index}] is empty: a bundle must ask for some resource.")


def check_group(
    bundles: list[dict[str, float]],
    strategy: str,
    lifetime: str | None,
    bundle_label_selector: list[dict[str, str]] | None,
) -> list[Demand]:
    """What each bundle asks for. Raises ValueError for a group that is described wrongly."""
    if not isinstance(bundles, list) or not bundles:
        raise ValueError(f"bundles must be a list of one or more dicts, not {bundles!r}.")
    for index, bundle in enumerate(bundles):
        _check_bundle(index, bundle)
    if strategy not in STRATEGIES:
        raise ValueError(f"strategy must be one of {', '.join(STRATEGIES)}, not {strategy!r}.")
    if lifetime not in (None, "detached"):
        raise ValueError(f'lifetime must be None or "detached", not {lifetime!r}.')
    selectors = [check_selector(each) for each in bundle_label_selector or ()]
    if selectors and len(selectors) != len(bundles):
        raise ValueError("bundle_label_selector must have one selector for each bundle.")
    return [
        Demand(to_amounts(bundle), selectors[index] if selectors else ())
        for index, bundle in enumerate(bundles)
    ]


def placement_group(
    bundles: list[dict[str, float]],
    strategy: str = "PACK",
    name: str = "",
    lifetime: str | None = None,
    bundle_label_selector: list[dict[str, str]] | None = None,
    *,
    _soft_target_node_id: str | None = None,
) -> PlacementGroup:
    """Ask for bundles to be reserved, all or none. This returns at once: see `ready` and `wait`."""
    demands = check_group(bundles, strategy, lifetime, bundle_label_selector)
    if _soft_target_node_id:
        preferred = check_selector({NODE_ID_LABEL: _soft_target_node_id})
        demands = [replace(demand, preferred=preferred) for demand in demands]
    if name:
        check_name("name", name)
    backend = connected()
    job, actor = backend.job, backend.execution.actor
    if name and backend.execution.is_moving_in:  # its first constructor's group is still there
        with suppress(ValueError):
            return get_placement_group(name)
    creator = actor.id if actor is not None and actor.scope.detached else None
    spec = GroupSpec(
        backend.new_id(),
        job.id,
        demands,
        strategy,
        name or "",
        job.namespace,
        bool(lifetime),
        creator,
    )
    backend.groups.create(spec)
    group = PlacementGroup(PlacementGroupID(spec.id), [to_floats(each.amounts) for each in demands])
    if not name:
        backend.execution.note_made(spec.id, group)
    return group


def remove_placement_group(placement_group: PlacementGroup) -> None:
    """Give its bundles back. The tasks and actors in it are ended."""
    if not isinstance(placement_group, PlacementGroup):
        raise TypeError(f"Expected a PlacementGroup, not {type(placement_group)}.")
    connected().groups.remove(placement_group.id.binary())


def get_placement_group(placement_group_name: str) -> PlacementGroup:
    check_name("placement_group_name", placement_group_name)
    backend = connected()
    request = FindGroup(None, placement_group_name, backend.job.namespace)
    if (row := backend.ask(request, GroupRow | None)) is None:
        raise ValueError(f"Failed to look up placement group with name {placement_group_name!r}.")
    return PlacementGroup(PlacementGroupID(row.spec.id), _bundles(row))


def get_current_placement_group() -> PlacementGroup | None:
    """The group in which the calling task or actor runs."""
    from shoal.runtime_context import get_runtime_context

    if session.backend is None:
        return None
    group_id = get_runtime_context().current_placement_group_id
    return None if group_id.is_nil() else PlacementGroup(group_id)


def placement_group_table(placement_group: PlacementGroup | None = None) -> dict[str, Any]:
    """One group's state, or every group's by its id."""
    backend = connected()
    if placement_group is None:
        return {row.spec.id.hex(): _table(row) for row in backend.ask(ListGroups(), list[GroupRow])}
    row = backend.ask(FindGroup(placement_group.id.binary()), GroupRow | None)
    return {} if row is None else _table(row)


def _table(row: GroupRow) -> dict[str, Any]:
    indices = range(len(row.spec.bundles))
    latency_ms = max(row.placed_at - row.created_at, 0.0) * 1000
    return {
        "placement_group_id": row.spec.id.hex(),
        "name": row.spec.name,
        "bundles": dict(enumerate(_bundles(row))),
        "bundles_to_node_id": {index: row.placed.get(index, b"").hex() for index in indices},
        "strategy": row.spec.strategy,
        "state": row.state,
        "stats": {
            "end_to_end_creation_latency_ms": latency_ms,
            "scheduling_attempt": row.rounds,
            "scheduling_state": _SCHEDULING_STATES.get(row.state, "QUEUED"),
        },
    }
