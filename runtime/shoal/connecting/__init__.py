"""Becoming a driver or a client of a cluster."""
