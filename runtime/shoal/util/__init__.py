"""Placement groups, custom serializers, pools and other tools on top of the core API."""

from shoal.util.lookups import get_node_ip_address, list_named_actors
from shoal.util.placement_group import (
    get_current_placement_group,
    get_placement_group,
    placement_group,
    placement_group_table,
    remove_placement_group,
)
from shoal.util.serialization import deregister_serializer, register_serializer

__all__ = [
    "deregister_serializer",
    "get_current_placement_group",
    "get_node_ip_address",
    "get_placement_group",
    "list_named_actors",
    "placement_group",
    "placement_group_table",
    "register_serializer",
    "remove_placement_group",
]
