"""A module of the project, which needs one of its dependencies."""

import humanize


def describe(size_bytes):
    return humanize.naturalsize(size_bytes)
