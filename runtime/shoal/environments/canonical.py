"""A runtime environment's one form as text. msgspec would refuse a value that is not UTF-8."""

from typing import Any


def to_json(fields: dict[str, Any]) -> str:
    import json

    text = json.dumps(fields, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
    return text.encode(errors="backslashreplace").decode()  # which is JSON's escape too


def from_json(text: str) -> dict[str, Any]:
    if not text:
        return {}
    import json

    fields: dict[str, Any] = json.loads(text)
    return fields
