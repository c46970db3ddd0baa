"""What a call needs of scheduling strategies and placement groups. `shoal.util` derives users'."""

from __future__ import annotations

from msgspec.structs import replace

from shoal.model.ids import PlacementGroupID
from shoal.model.resources import Demand


class Group:
    id: PlacementGroupID

    @property
    def is_empty(self) -> bool:
        return self.id.is_nil()

    @property
    def bundle_specs(self) -> list[dict[str, float]]:
        raise NotImplementedError


class Strategy:
    def apply(self, demand: Demand) -> Demand:
        raise NotImplementedError


class GroupStrategy(Strategy):
    def __init__(
        self,
        placement_group: Group | None,
        placement_group_bundle_index: int = -1,
        placement_group_capture_child_tasks: bool | None = None,
    ) -> None:
        if placement_group is not None and not isinstance(placement_group, Group):
            raise TypeError(f"placement_group must be a PlacementGroup, not {placement_group!r}.")
        self.placement_group = placement_group
        self.placement_group_bundle_index = placement_group_bundle_index
        self.placement_group_capture_child_tasks = placement_group_capture_child_tasks

    def apply(self, demand: Demand) -> Demand:
        group, index = self.placement_group, self.placement_group_bundle_index
        if not hasattr(index, "__index__"):
            raise TypeError(f"placement_group_bundle_index must be an integer, not {index!r}.")
        if group is None or group.is_empty:
            if index != -1:
                raise ValueError("placement_group_bundle_index needs a placement group.")
            return demand
        return replace(demand, group_id=group.id.binary(), bundle_index=int(index))
