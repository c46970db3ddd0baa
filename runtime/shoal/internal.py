"""Calls that get round the usual lifetime of objects."""

from __future__ import annotations

from typing import Any

from shoal.lifecycle import connected
from shoal.worker.object_ref import ObjectRef


def free(object_refs: ObjectRef[Any] | list[ObjectRef[Any]], local_only: bool = False) -> None:
    """Drop values now, whatever refers to them. A later `get` raises ObjectFreedError."""
    refs = [object_refs] if isinstance(object_refs, ObjectRef) else object_refs
    if not isinstance(refs, list) or not all(isinstance(ref, ObjectRef) for ref in refs):
        raise TypeError(f"free takes an ObjectRef or a list of them, not {object_refs!r:.80}.")
    if local_only:
        raise ValueError("Shoal does not support local_only: free drops every copy.")
    connected().objects.free(refs)
