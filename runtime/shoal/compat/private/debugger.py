"""`ray.util.pdb` and `ray.util.rpdb`."""

import sys

from shoal.worker.execution.holding import stop_in


def set_trace() -> None:
    return stop_in(sys._getframe(1))


def _is_ray_debugger_post_mortem_enabled() -> bool:
    """Shoal holds a failed call by itself, so libraries need do nothing for that."""
    return False
