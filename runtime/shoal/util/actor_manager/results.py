"""The outcomes of calls to many actors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shoal.exceptions import RayError


class ResultOrError:
    def __init__(self, result: Any = None, error: Exception | None = None) -> None:
        self._result = result
        self._error = error

    @property
    def ok(self) -> bool:
        return self._error is None

    def get(self) -> Any:
        """The result, or the error, which is returned and not raised."""
        return self._result if self._error is None else self._error


@dataclass
class CallResult:
    actor_id: int
    result_or_error: ResultOrError
    tag: str | None

    @property
    def ok(self) -> bool:
        return self.result_or_error.ok

    def get(self) -> Any:
        return self.result_or_error.get()


class RemoteCallResults:
    def __init__(self) -> None:
        self.result_or_errors: list[CallResult] = []

    def add_result(self, actor_id: int, result_or_error: ResultOrError, tag: str | None) -> None:
        self.result_or_errors.append(CallResult(actor_id, result_or_error, tag))

    def __iter__(self) -> Iterator[CallResult]:
        return iter(self.result_or_errors.copy())

    def __len__(self) -> int:
        return len(self.result_or_errors)

    def ignore_errors(self) -> Iterator[CallResult]:
        return (each for each in self if each.ok)

    def ignore_ray_errors(self) -> Iterator[CallResult]:
        return (each for each in self if each.ok or not isinstance(each.get(), RayError))
