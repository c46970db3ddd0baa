"""Node labels, and the selectors that match them. The syntax is that of Kubernetes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache

from shoal.model.resources import Selector

_MAX_NAME_CHARS = 63
_MAX_PREFIX_CHARS = 253
_NAME_RULE = (
    f"at most {_MAX_NAME_CHARS} letters, digits, '-', '_' or '.', "
    "beginning and ending with a letter or a digit"
)


def matches(selector: Selector, labels: dict[str, str]) -> bool:
    for key, condition in selector:
        negated, values = parse_condition(condition)
        if (key in labels if values is None else labels.get(key) in values) == negated:
            return False
    return True


def matches_any(selectors: Iterable[Selector], labels: dict[str, str]) -> bool:
    return any(matches(selector, labels) for selector in selectors)


@lru_cache(maxsize=4096)
def parse_condition(condition: str) -> tuple[bool, frozenset[str] | None]:
    """Whether the condition is negated, and the values it names: None stands for any."""
    negated = condition.startswith("!")
    body = condition[negated:]
    if body == "exists()":
        return negated, None
    if body.startswith("in(") and body.endswith(")"):
        return negated, frozenset(value.strip() for value in body[3:-1].split(","))
    return negated, frozenset((body,))


def check_selector(selector: Mapping[str, str]) -> Selector:
    """Validates a user's selector, and sorts it so that equal ones compare equal."""
    _check_entries(selector, "label selector")
    for key, condition in selector.items():
        if condition and not all(map(_is_name, parse_condition(condition)[1] or ())):
            raise ValueError(
                f"Invalid label selector value {condition!r} for {key!r}. Write 'value', "
                f"'!value', 'in(a,b)' or '!in(a,b)', where a value is {_NAME_RULE}."
            )
    return tuple(sorted(selector.items()))


def check_labels(labels: Mapping[str, str]) -> dict[str, str]:
    _check_entries(labels, "label")
    for key, value in labels.items():
        if value and not _is_name(value):
            raise ValueError(f"Invalid label value {value!r} for {key!r}: it must be {_NAME_RULE}.")
    return dict(labels)


def _check_entries(entries: object, what: str) -> None:
    if not isinstance(entries, Mapping):
        raise TypeError(f"Expected {what}s as a dict of strings, not {type(entries).__name__}.")
    for key, value in entries.items():
        if not isinstance(key, str):
            raise TypeError(f"The {what} key {key!r} must be a string, not {type(key).__name__}.")
        if not isinstance(value, str):
            raise TypeError(
                f"The {what} value for {key!r} must be a string, not {type(value).__name__}."
            )
        prefix, slash, name = key.rpartition("/")
        if slash and not _is_domain(prefix):
            raise ValueError(
                f"Invalid {what} key {key!r}: the part before '/' must be a DNS name "
                f"of at most {_MAX_PREFIX_CHARS} characters."
            )
        if not _is_name(name):
            raise ValueError(f"Invalid {what} key {key!r}: its name must be {_NAME_RULE}.")


def _is_name(text: str) -> bool:
    return (
        0 < len(text) <= _MAX_NAME_CHARS
        and text.isascii()
        and text[0].isalnum()
        and text[-1].isalnum()
        and text.replace("-", "").replace("_", "").replace(".", "").isalnum()
    )


def _is_domain(text: str) -> bool:
    return (
        len(text) <= _MAX_PREFIX_CHARS and "_" not in text and all(map(_is_name, text.split(".")))
    )
