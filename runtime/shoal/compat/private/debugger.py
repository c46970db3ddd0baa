"""`ray.util.rpdb`."""


def _is_ray_debugger_post_mortem_enabled() -> bool:
    """Shoal has no debugger that could hold a failed call."""
    return False
