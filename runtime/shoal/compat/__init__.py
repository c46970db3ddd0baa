"""The `ray` alias: `import ray` finds Shoal, in the processes that ask for it."""

from shoal.compat.alias import install_alias

__all__ = ["install_alias"]
