"""What the workers of Ray's libraries go on to import, so that it can be imported once for all.

Beside the library, that is what the program itself has imported of a few large packages, of which
users make their models. Only packages that are known to bear a fork are named.
"""

from __future__ import annotations

import sys
from functools import partial
from types import FrameType
from typing import NamedTuple

from shoal import lifecycle
from shoal.calling import preloading


class _Needs(NamedTuple):
    always: tuple[str, ...]
    like_program: tuple[str, ...] = ()
    trains: bool = False


_SCIKIT_LEARN = (
    "cluster datasets decomposition ensemble feature_extraction linear_model metrics "
    "model_selection neighbors neural_network pipeline preprocessing svm tree"
)
_MODELS = (
    *("pandas", "torch", "xgboost", "lightgbm", "sklearn"),
    *(f"sklearn.{name}" for name in _SCIKIT_LEARN.split()),
)
_TRAINERS = ("ray.data", "ray.train.torch", "ray.train.xgboost", "ray.train.lightgbm")
_DATA_S_LATER = (
    "ray.data._internal.issue_detection.issue_detector_configuration",
    "pyarrow.dataset",
)
_TRAIN_S_LATER = ("ray.tune.trainable",)
_TUNE_S_LATER = ("IPython.core.interactiveshell",)
_SERVE_S_LATER = (
    "anyio._backends._asyncio",
    "uvloop",
    "ray.core.generated.gcs_pb2",
    "uvicorn.protocols.http.auto",
    "uvicorn.protocols.websockets.auto",
)
_LIBRARIES = {
    "ray.data": _Needs(("ray.data", *_DATA_S_LATER), _MODELS),
    "ray.rllib": _Needs(("ray.rllib.algorithms", "torch"), trains=True),
    "ray.serve": _Needs(("ray.serve", *_SERVE_S_LATER), _MODELS),
    "ray.train": _Needs(("ray.train", *_TRAIN_S_LATER), _MODELS + _TRAINERS, trains=True),
    "ray.tune": _Needs(("ray.tune", *_TUNE_S_LATER), _MODELS + _TRAINERS, trains=True),
}
_WATCHED = frozenset(_MODELS + _TRAINERS)
_WITH_TORCH = frozenset(["torch", "ray.train.torch"])

_program_s_libraries: list[_Needs] = []
_not_the_program_s: set[str] = set()  # Tune, for one, imports torch for its own logging


def on_loading(library: str) -> None:
    if (needs := _LIBRARIES.get(library)) is None:
        return
    if not preloading.needs:
        sys.meta_path.insert(0, _Watcher)
    preloading.needs[library] = partial(_modules, needs)
    if not any(name.startswith("ray.") for name in _callers()):
        _program_s_libraries.append(needs)
        lifecycle.start_early()
        lifecycle.preload(_modules(needs))


def _modules(needs: _Needs, coming: str = "") -> list[str]:
    imported = (name for name in needs.like_program if name in sys.modules or name == coming)
    modules = [*needs.always, *(name for name in imported if name not in _not_the_program_s)]
    if needs.trains and not _WITH_TORCH.isdisjoint(modules):
        modules.append("torch._dynamo")  # the first optimizer imports it, which takes seconds
    return modules


class _Watcher:
    """Finds nothing, but sees who imports what."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name not in _WATCHED or "importlib.util" in (callers := _callers())[:3]:
            return
        if any(caller.startswith("ray.") for caller in callers):
            _not_the_program_s.add(name)
            return
        for needs in _program_s_libraries:
            lifecycle.preload(_modules(needs, coming=name))


def _callers() -> list[str]:
    """The modules of the frames that led to the caller, innermost first."""
    names = []
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        names.append(str(frame.f_globals.get("__name__")))
        frame = frame.f_back
    return names
