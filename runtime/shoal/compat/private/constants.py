"""Ray's private constants, where Shoal has its own or the wheel's module cannot be loaded."""

from shoal.model.settings import DEFAULT_TASK_MAX_RETRIES

__all__ = ["DEFAULT_TASK_MAX_RETRIES", "REDIS_DEFAULT_PASSWORD"]

REDIS_DEFAULT_PASSWORD = None  # Modin hands it to `init`, where None means not given
RAY_MAX_LIMIT_FROM_API_SERVER = 10_000  # rows that a library asks of the state API at once
NUMBERS = r"0x[0-9a-fA-F]+|\d+"  # what differs between the reports of one error by many workers
