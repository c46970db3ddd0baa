"""The address that the environment names. `init` needs it before any heavy import."""

import os

CLIENT_SCHEMES = ("shoal://", "ray://")
HTTP_SCHEMES = ("http://", "https://")


def address_from_environment() -> str:
    return os.environ.get("SHOAL_ADDRESS") or os.environ.get("RAY_ADDRESS") or ""


def address_to_query() -> str:
    """For what only looks inside a cluster, Ray has one more variable."""
    names = "SHOAL_ADDRESS", "RAY_API_SERVER_ADDRESS", "RAY_ADDRESS"
    return next(filter(None, map(os.environ.get, names)), "")


def dashboard_url(address: str) -> str:
    """Empty unless the address is a dashboard's, by its scheme or else by its usual port."""
    if "://" not in address and address.endswith(":8265"):
        return f"http://{address}"
    return address if address.startswith(HTTP_SCHEMES) else ""
