"""`ray.util.tracing.tracing_helper`."""


def _is_tracing_enabled() -> bool:
    """Libraries ask in order to allow for Ray's own tracing. Shoal's needs nothing of them."""
    return False
