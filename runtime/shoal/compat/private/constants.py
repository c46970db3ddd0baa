"""`ray._private.ray_constants`."""

from shoal.model.settings import DEFAULT_TASK_MAX_RETRIES

__all__ = ["DEFAULT_TASK_MAX_RETRIES", "REDIS_DEFAULT_PASSWORD"]

REDIS_DEFAULT_PASSWORD = None  # Modin hands it to `init`, where None means not given
