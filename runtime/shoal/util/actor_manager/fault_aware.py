"""The two methods that `FaultTolerantActorManager` calls on its actors."""

from __future__ import annotations

import sys
import time
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class FaultAwareApply:
    # After a restart a call fails, or the manager would never learn that the state is gone.
    __shoal_shows_restarts__ = True

    def ping(self) -> str:
        return "pong"

    def apply(self, func: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """Run `func(self, ...)`.

        If that raises and `self.config.restart_failed_env_runners` is true, the process ends, so
        that an actor with `max_restarts` starts afresh. Otherwise the caller gets the error.
        """
        try:
            return func(self, *args, **kwargs)
        except Exception:
            config = getattr(self, "config", None)
            if not getattr(config, "restart_failed_env_runners", False):
                raise
            traceback.print_exc()
            time.sleep(getattr(config, "delay_between_env_runner_restarts_s", 0))
            sys.exit(1)
