"""What a session holds for its client, as the records of its owner, which can move."""

from __future__ import annotations

from typing import Any

from shoal.model.ids import ObjectId
from shoal.model.values import Inline, Value
from shoal.worker.backend import Code
from shoal.worker.calls import Binding, Calls, Captured
from shoal.worker.object_ref import ObjectRef, new_ref
from shoal.worker.objects import Objects
from shoal.worker.ownership.records import Callee, Entry, Route
from shoal.worker.packing import PackedCode
from shoal.worker.reading import entry_of

# A function or a class: its digest, its value, what it captures, the ids under which the client
# holds it, and its callees.
_SavedCode = tuple[bytes, Value, list[Entry], list[ObjectId], list[Callee]]
# Each reference's entry, since each has a count; then objects, code and bindings.
SavedHoldings = tuple[
    list[Entry], dict[ObjectId, Entry], list[_SavedCode], dict[ObjectId, tuple[Callee, Route, int]]
]


def save_holdings(held: dict[ObjectId, Any], calls: Calls) -> SavedHoldings:
    refs = {key: each for key, each in held.items() if type(each) is ObjectRef}
    counted = set(refs.values())
    codes: dict[Captured, _SavedCode] = {}

    def saved(digest: bytes, value: Any, captured: Any) -> _SavedCode:
        counted.update(captured.refs)
        return codes.setdefault(captured, (digest, value, [*map(entry_of, captured.refs)], [], []))

    for key, each in held.items():
        if type(each) is Code:
            saved(each.id, each.value, each.captured)[3].append(key)
    for callee in list(calls.callees.values()):  # also those that only tasks still need
        saved(callee.spec.code_id, callee.code, callee.captured)[4].append(callee)
    return (
        [*map(entry_of, counted)],
        {key: entry_of(ref) for key, ref in refs.items()},
        list(codes.values()),
        {key: (*each,) for key, each in held.items() if type(each) is Binding},
    )


def restore_holdings(saved: SavedHoldings, objects: Objects, calls: Calls) -> dict[ObjectId, Any]:
    counted, entries, codes, bindings = saved
    refs = {entry: new_ref(entry, objects) for entry in counted}  # a second one is dropped
    held: dict[ObjectId, Any] = {key: refs[entry] for key, entry in entries.items()}
    for digest, value, captured, keys, callees in codes:
        inline = value if type(value) is Inline else None
        code = calls.define(PackedCode(digest, inline, [refs[each] for each in captured]))
        held.update(dict.fromkeys(keys, code))
        for callee in callees:
            callee.captured, calls.callees[callee.spec] = code.captured, callee
    held.update({key: Binding(*each) for key, each in bindings.items()})
    return held
