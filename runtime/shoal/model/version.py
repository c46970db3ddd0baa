"""Shoal's own version, and that of the API which it follows."""

VERSION = "0.1.0"
RAY_VERSION = "2.61.0"  # libraries check it
