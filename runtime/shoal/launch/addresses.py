"""The address that the environment names. `init` needs it before any heavy import."""

import os

CLIENT_SCHEMES = ("shoal://", "ray://")


def address_from_environment() -> str:
    return os.environ.get("SHOAL_ADDRESS") or os.environ.get("RAY_ADDRESS") or ""
