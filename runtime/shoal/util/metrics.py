"""Counters, gauges and histograms of your own, served by the node's /metrics as `ray_NAME`."""

from __future__ import annotations

import math
import re
import threading
import warnings
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar, TypeVar

from shoal.worker.metrics_recorder import Shape
from shoal.worker.session import session

__all__ = ["Counter", "Gauge", "Histogram", "Metric"]

_NAME = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*")
_TAG_KEY = re.compile(r"(?!__)[a-zA-Z_][a-zA-Z0-9_]*")

_M = TypeVar("_M", bound="Metric")


class Metric:
    """It holds no values, so it can be made anywhere, and passed to tasks and actors."""

    _kind: ClassVar[str]

    def __init__(
        self, name: str, description: str = "", tag_keys: tuple[str, ...] | None = None
    ) -> None:
        tag_keys = () if tag_keys is None else tag_keys
        if not isinstance(name, str) or not isinstance(description, str):
            raise TypeError("A metric's name and description must be str.")
        if not name:
            raise ValueError("A metric's name cannot be empty.")
        if not isinstance(tag_keys, tuple) or not all(isinstance(key, str) for key in tag_keys):
            raise TypeError(f"tag_keys must be a tuple of str, not {tag_keys!r}.")
        self._shape: Shape = self._kind, name, description, ()
        self._tag_keys = tag_keys
        self._sorted_keys = sorted(set(tag_keys))
        self._default_tags: dict[str, str] = {}
        # As in Ray, a bad name is no reason to fail the program that it measures.
        bad = [] if _NAME.fullmatch(name) else [name]
        bad += [key for key in tag_keys if not _TAG_KEY.fullmatch(key)]
        bad += ["le"] * ("le" in tag_keys and self._kind == "histogram")
        self._is_valid = not bad
        if bad:
            warnings.warn(
                f"The metric {name!r} will not be published: Prometheus does not allow {bad[0]!r} "
                "there. Use letters, digits and _, and do not begin with a digit.",
                stacklevel=2,
            )

    @property
    def info(self) -> dict[str, Any]:
        return {
            "name": self._shape[1],
            "description": self._shape[2],
            "tag_keys": self._tag_keys,
            "default_tags": self._default_tags,
        }

    def set_default_tags(self: _M, default_tags: Mapping[str, str]) -> _M:
        """Values for the tags that a call leaves out."""
        for key, value in default_tags.items():
            if key not in self._tag_keys:
                raise ValueError(f"{key!r} is not among the tag_keys {self._tag_keys}.")
            _check_tag(key, value)
        self._default_tags = dict(default_tags)
        return self

    def _record(self, value: float, tags: Mapping[str, str] | None) -> None:
        given = {**self._default_tags, **tags} if tags else self._default_tags
        try:
            pairs = tuple([(key, given[key]) for key in self._sorted_keys])
        except KeyError:
            missing = ", ".join(key for key in self._tag_keys if key not in given)
            raise ValueError(f"Missing value for tag key(s): {missing}.") from None
        for key, text in pairs:
            _check_tag(key, text)
        if len(given) > len(pairs):
            unknown = [key for key in given if key not in self._tag_keys]
            warnings.warn(f"Ignoring the tags {unknown}, which are not in tag_keys.", stacklevel=3)
        if not self._is_valid:
            return
        if (backend := session.backend) is None or backend.node_access is None:
            text = (
                "Metrics are recorded only after shoal.init(), and not by a client's own process."
            )
            # A library's thread may report on after `shutdown`. And once is enough for all metrics.
            if threading.current_thread() is threading.main_thread():
                warnings.warn(text, stacklevel=1)
            return
        backend.node_access.metrics().record(self._shape, pairs, value)


class Counter(Metric):
    """A total that only grows. It is published as `ray_NAME_total`."""

    _kind = "counter"

    def inc(self, value: float = 1.0, tags: Mapping[str, str] | None = None) -> None:
        if not 0 < (amount := _number(value)) < math.inf:
            raise ValueError(f"value must be >0 and finite, got {value}.")
        self._record(amount, tags)


class Gauge(Metric):
    """The latest value, for as long as the process that set it lives."""

    _kind = "gauge"

    def set(self, value: float | None, tags: Mapping[str, str] | None = None) -> None:
        if value is not None:
            self._record(_number(value), tags)


class Histogram(Metric):
    """How many observations were no greater than each of the boundaries."""

    _kind = "histogram"

    def __init__(
        self,
        name: str,
        description: str = "",
        boundaries: Sequence[float] | None = None,
        tag_keys: tuple[str, ...] | None = None,
    ) -> None:
        super().__init__(name, description, tag_keys)
        self.boundaries = [] if boundaries is None else list(boundaries)
        if not self.boundaries or not all(_number(each) > 0 for each in self.boundaries):
            raise ValueError(f"boundaries must be a list of positive numbers, not {boundaries!r}.")
        bounds = tuple(sorted({*map(float, self.boundaries)} - {math.inf}))
        self._shape = self._kind, name, description, bounds

    @property
    def info(self) -> dict[str, Any]:
        return {**super().info, "boundaries": self.boundaries}

    def observe(self, value: float, tags: Mapping[str, str] | None = None) -> None:
        if math.isnan(amount := _number(value)):
            raise ValueError("A histogram cannot observe NaN: its sum would be NaN for good.")
        self._record(amount, tags)


def _number(value: object) -> float:
    if not isinstance(value, (float, int, Real)):
        raise TypeError(f"value must be int or float, got {type(value)}.")
    return float(value)


def _check_tag(key: str, value: object) -> None:
    if not isinstance(value, str):
        raise TypeError(f"Tag values must be str, and that of {key!r} is {type(value)}.")
