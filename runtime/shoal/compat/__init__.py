"""The `ray` alias."""


def install_alias() -> None:
    """From now on, `import ray` in this process finds Shoal."""
