"""Which modules the workers of Ray's libraries are given ready imported.

Only packages that are known to bear a fork are named. `node/preloaders.py` does the rest.
"""

from __future__ import annotations

import sys
from typing import NamedTuple


class Needs(NamedTuple):
    always: tuple[str, ...]
    like_caller: tuple[str, ...] = ()  # a program that has imported these has its workers use them
    trains: bool = False


# The functions and models that users hand to any of the libraries are made of these.
_MODELS = (
    "pandas",
    "torch",
    "sklearn",
    "sklearn.ensemble",
    "sklearn.linear_model",
    "xgboost",
    "lightgbm",
)
_TRAINERS = ("ray.data", "ray.train.torch", "ray.train.xgboost", "ray.train.lightgbm")

LIBRARIES = {
    "ray.data": Needs(("ray.data",), _MODELS),
    "ray.rllib": Needs(("ray.rllib.algorithms",), ("torch",), trains=True),
    "ray.serve": Needs(("ray.serve",), _MODELS),
    "ray.train": Needs(("ray.train",), _MODELS + _TRAINERS, trains=True),
    "ray.tune": Needs(("ray.tune",), _MODELS + _TRAINERS, trains=True),
}


def modules_for(target: object) -> tuple[str, ...]:
    """For a function or a class of a library, or a class that inherits from one. Otherwise none."""
    if "ray" not in sys.modules:
        return ()
    modules: list[str] = []
    for each in getattr(target, "__mro__", (target,)):
        home = str(getattr(each, "__module__", "")).split(".", 2)
        if needs := LIBRARIES.get(".".join(home[:2])):
            modules += needs.always
            modules += (name for name in needs.like_caller if name in sys.modules)
            if needs.trains and "torch" in modules:
                modules.append("torch._dynamo")  # each optimizer imports it, for seconds
    return tuple(dict.fromkeys(modules))
