"""Checking the options of `remote`, `.options` and `method` when they are given."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from shoal import runtime_env
from shoal.calling.strategies import Group, Strategy
from shoal.model.resources import CPU, GPU, OPTION_FOR, UNIT
from shoal.model.settings import MAX_NAME_CHARS
from shoal.scheduling.labels import check_selector

Check = Callable[[str, Any], object]

_LARGEST_AMOUNT = 2**62 // UNIT


def _check_type(kind: Any, wanted: str, name: str, value: object) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be {wanted}, not {type(value).__name__} ({value!r}).")


def check_amount(name: str, value: Any, is_gpu: bool = False) -> None:
    _check_type(numbers.Real, "a number", name, value)
    if isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value}.")
    if math.isnan(value) or not 0 <= value <= _LARGEST_AMOUNT:
        raise ValueError(f"{name} must be a finite number of 0 or more, not {value}.")
    if 0 < value < 1 / UNIT:
        raise ValueError(f"{name} is {value}, but the smallest amount is {1 / UNIT}.")
    if is_gpu and value > 1 and value != int(value):
        raise ValueError(f"{name} is {value}, but more than one GPU must be a whole number.")


def check_resource_name(where: str, resource: object) -> None:
    check_name(f"A resource's name in {where}", resource)
    assert isinstance(resource, str)
    for known, option in OPTION_FOR.items():
        if resource != known and resource.lower() in (known.lower(), f"{known.lower()}s", option):
            raise ValueError(f"{where} has {resource!r}. Did you mean {known!r}?")


def _check_resources(name: str, resources: Any) -> None:
    _check_type(dict, "a dict", name, resources)
    for resource, amount in resources.items():
        check_resource_name(name, resource)
        if resource in (CPU, GPU):
            raise ValueError(f"{name} cannot hold {resource}. Use {OPTION_FOR[resource]}.")
        check_amount(f"{name}[{resource!r}]", amount)


def check_name(name: str, value: Any) -> None:
    _check_type(str, "a string", name, value)
    if not 0 < len(value) <= MAX_NAME_CHARS:
        raise ValueError(f"{name} must have 1 to {MAX_NAME_CHARS} characters, not {len(value)}.")
    if not value.isascii() and value.encode(errors="replace").decode() != value:
        raise ValueError(f"{name} is not valid Unicode: {value!r}.")


def check_count(least: int, name: str, value: Any) -> None:
    _check_type(numbers.Integral, "an integer", name, value)
    if not least <= value < 2**62:
        meaning = "-1 for no limit, or 0 or more" if least == -1 else f"{least} or more"
        raise ValueError(f"{name} must be {meaning}, not {value}.")


def _check_limit(name: str, value: Any) -> None:
    check_count(-1, name, value)
    if value == 0:
        raise ValueError(f"{name} must be -1 for no limit, or 1 or more, not 0.")


def _check_num_returns(name: str, value: Any) -> None:
    if not isinstance(value, str):
        check_count(0, name, value)
    elif value not in ("streaming", "dynamic"):
        raise ValueError(f'{name} must be a number, "streaming" or "dynamic", not {value!r}.')


def _check_retry_exceptions(name: str, value: Any) -> None:
    _check_type((bool, list, tuple), "a bool or a list of exception classes", name, value)
    for each in () if isinstance(value, bool) else value:
        if not (isinstance(each, type) and issubclass(each, Exception)):
            raise TypeError(f"{name} must hold exception classes, not {each!r}.")


def _check_groups(name: str, groups: Any) -> None:
    _check_type(dict, "a dict of names and sizes", name, groups)
    for group, size in groups.items():
        check_name(f"A name in {name}", group)
        check_count(1, f"{name}[{group!r}]", size)


def _check_lifetime(name: str, value: Any) -> None:
    if value not in ("detached", "non_detached"):
        raise ValueError(f'{name} must be None, "detached" or "non_detached", not {value!r}.')


def _check_strategy(name: str, value: Any) -> None:
    if isinstance(value, str):
        if value not in ("DEFAULT", "SPREAD"):
            raise ValueError(f'{name} must be "DEFAULT", "SPREAD" or a strategy, not {value!r}.')
    else:
        _check_type(Strategy, "a string or a strategy", name, value)


def _check_group(name: str, value: Any) -> None:
    if value != "default":
        _check_type(Group, "a PlacementGroup", name, value)


def _check_fallbacks(name: str, fallbacks: Any) -> None:
    _check_type(list, "a list of dicts", name, fallbacks)
    for fallback in fallbacks:
        if not isinstance(fallback, dict) or list(fallback) != ["label_selector"]:
            raise ValueError(
                f'Each item of {name} must be {{"label_selector": {{...}}}}, not {fallback!r}.'
            )
        if fallback["label_selector"] is not None:
            check_selector(fallback["label_selector"])


def _refuse(name: str, value: Any) -> None:
    if value:
        raise ValueError(f"Shoal does not support the option {name}.")


def _check_labels(name: str, labels: Any) -> None:
    _check_type(dict, "a dict", name, labels)
    for text in (*labels, *labels.values()):
        _check_type(str, "made of strings", name, text)


_flag: Check = partial(_check_type, bool, "True or False")
_PLACEMENT: dict[str, Check] = {
    "num_cpus": check_amount,
    "num_gpus": partial(check_amount, is_gpu=True),
    "memory": check_amount,
    "object_store_memory": check_amount,
    "resources": _check_resources,
    "accelerator_type": check_name,
    "label_selector": lambda _, value: check_selector(value),
    "scheduling_strategy": _check_strategy,
    "placement_group": _check_group,
    "placement_group_bundle_index": partial(check_count, -1),
    "placement_group_capture_child_tasks": _flag,
    "runtime_env": lambda _, value: runtime_env.check(value),
    "fallback_strategy": _check_fallbacks,
}
_ANY: dict[str, Check] = {"name": check_name, "enable_task_events": _flag, "_labels": _check_labels}
_CALL: dict[str, Check] = {
    "name": lambda name, value: check_name(name, "-" if value == "" else value),
    "num_returns": _check_num_returns,
    "retry_exceptions": _check_retry_exceptions,
    "_generator_backpressure_num_objects": _check_limit,
}
TASK_OPTIONS: dict[str, Check] = {
    **_ANY,
    **_PLACEMENT,
    **_CALL,
    "max_retries": partial(check_count, -1),
    "max_calls": partial(check_count, 0),
}
ACTOR_OPTIONS: dict[str, Check] = {
    **_ANY,
    **_PLACEMENT,
    "namespace": check_name,
    "lifetime": _check_lifetime,
    "get_if_exists": _flag,
    "max_concurrency": partial(check_count, 1),
    "concurrency_groups": _check_groups,
    "max_restarts": partial(check_count, -1),
    "movable": _flag,
    "max_task_retries": partial(check_count, -1),
    "max_pending_calls": _check_limit,
    "allow_out_of_order_execution": _flag,
    "enable_tensor_transport": _refuse,
    "_actor_generator_backpressure_num_objects": lambda name, value: _refuse(name, value != -1),
}
METHOD_OPTIONS: dict[str, Check] = {
    **_ANY,
    **_CALL,
    "max_task_retries": partial(check_count, -1),
    "concurrency_group": check_name,
    "tensor_transport": _refuse,
}


def check_options(options: Mapping[str, Any], known: dict[str, Check], what: str) -> dict[str, Any]:
    """Returns them with their dicts copied, so that a later change to one changes nothing."""
    for name, value in options.items():
        if name not in known:
            import difflib

            close = difflib.get_close_matches(name, known, 1)
            hint = (
                f"Did you mean {close[0]}?" if close else f"There are: {', '.join(sorted(known))}."
            )
            raise ValueError(f"Invalid option {name} for {what}. {hint}")
        if value is not None:
            known[name](name, value)
    copied = {name: _own_copy(value) for name, value in options.items()}
    if fallbacks := copied.get("fallback_strategy"):
        copied["fallback_strategy"] = [
            {name: _own_copy(value) for name, value in each.items()} for each in fallbacks
        ]
    return copied


def _own_copy(value: Any) -> Any:
    if isinstance(value, str):
        return str.__str__(value)  # a subclass, such as an Enum, may print as something else
    return dict(value) if isinstance(value, dict) else value


def without_none(options: Mapping[str, Any]) -> dict[str, Any]:
    """None means "not given", except that `placement_group=None` leaves the parent's group."""
    return {k: v for k, v in options.items() if v is not None or k == "placement_group"}
