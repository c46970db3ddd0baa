"""Asking the autoscaler for room ahead of need."""

from shoal.autoscaler import sdk

__all__ = ["sdk"]
