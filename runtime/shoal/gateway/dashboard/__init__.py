"""The gateway's HTTP side: a page for people, and Ray's Jobs REST routes for programs."""

from shoal.gateway.dashboard.app import build_app

__all__ = ["build_app"]
