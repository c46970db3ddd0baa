"""`ray.util.tracing.tracing_helper`."""


def _is_tracing_enabled() -> bool:
    """Shoal makes no OpenTelemetry spans for calls."""
    return False
