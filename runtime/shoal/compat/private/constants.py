"""`ray._private.ray_constants`."""

from shoal.model.settings import DEFAULT_TASK_MAX_RETRIES

__all__ = ["DEFAULT_TASK_MAX_RETRIES"]
