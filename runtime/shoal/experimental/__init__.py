"""Interfaces that Ray keeps under `experimental`."""
