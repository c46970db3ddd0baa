"""RLlib's runners, whose restarts their caller must see.

RLlib gives a restarted runner its weights, and runs `on_env_runners_recreated`, only once a call to
it has failed. On Ray one does, since a restart takes seconds and calls do not wait for it.
"""

from __future__ import annotations

_BASES = {("ray.rllib.env.env_runner", "EnvRunner"), ("ray.rllib.utils.runners.runner", "Runner")}


def is_runner(cls: type) -> bool:
    return any((base.__module__, base.__name__) in _BASES for base in cls.__mro__)
