"""Interfaces that Ray keeps under `experimental`."""

from shoal.experimental.locations import get_object_locations

__all__ = ["get_object_locations"]
