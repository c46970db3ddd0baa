"""Submitted jobs: shell commands that run once, somewhere in the cluster."""
