"""A moving actor's state, as one value: saving it, and giving it to a new instance.

The state is what pickle takes of the instance: its `__getstate__`, or else its attributes. It is
pickled apart, inside the value, so that its arrays arrive as writable copies and pin nothing.
"""

from __future__ import annotations

import copyreg
import pickle
from contextlib import ExitStack
from typing import Any, NamedTuple

from shoal.model.ids import ObjectId
from shoal.model.specs import SavedState
from shoal.worker.execution.live_attributes import Renewal, is_live
from shoal.worker.leader_followers import LeaderFollowers
from shoal.worker.object_ref import ObjectRef, new_ref
from shoal.worker.objects import Objects
from shoal.worker.ownership.owner import Owner
from shoal.worker.reading import entry_of
from shoal.worker.serialization import Serialized, custom_reducers, serialize
from shoal.worker.session import session

_JOURNALLED_BYTES = 64 * 1024
_ADVICE = "Leave it out with __getstate__, and the constructor will make it anew."


class Loaded(NamedTuple):
    chunks: list[Any]
    buffers: list[Any]
    refs: list[ObjectRef[Any]]  # those inside the pickle
    fences: dict[ObjectId, ObjectRef[None]]  # see `Remains.fences`


def this_instance() -> object:
    assert session.backend is not None
    return session.backend.execution.instance


class ActorState:
    def __init__(self, poller: LeaderFollowers, owner: Owner, objects: Objects) -> None:
        self._poller = poller
        self._owner = owner
        self._objects = objects

    def save(self, instance: object) -> tuple[SavedState, list[ObjectRef[Any]]]:
        """With the reference that keeps it, unless the head does."""
        with ExitStack() as locks:
            inner = _serialize(instance, locks)
            with self._poller.lock:
                made = self._owner.remains.fences(self._owner.new_id)
                fences = {key: new_ref(entry, self._objects) for key, entry in made.items()}
            chunks = list(map(pickle.PickleBuffer, inner.chunks))
            whole = serialize((chunks, inner.buffers, inner.refs, fences))
            if whole.size_bytes <= _JOURNALLED_BYTES and not whole.refs:
                return SavedState(whole.to_bytes()), []
            ref = self._objects.put_serialized(whole, _JOURNALLED_BYTES)
        return SavedState(object_id=ref.binary()), [ref]

    def fetch(self, saved: SavedState) -> Loaded:
        objects = self._objects
        if not saved.object_id:
            return Loaded(*objects.load(saved.data))
        return Loaded(*objects.get_one(objects.import_ref(saved.object_id, None), None))

    def restore(self, instance: Any, loaded: Loaded) -> None:
        with self._poller.lock:
            for actor_id, fence in loaded.fences.items():
                self._owner.references.retain(entry := entry_of(fence))
                self._owner.actors.channel(actor_id, in_order=True).wait_for(entry)
            self._poller.tend()
        buffers = (memoryview(bytearray(each)) for each in loaded.buffers)
        _apply(instance, *pickle.loads(b"".join(loaded.chunks), buffers=buffers))


def _has_own(instance: object, name: str) -> bool:
    return getattr(type(instance), name, None) is not getattr(object, name, None)


def _serialize(instance: Any, locks: ExitStack) -> Serialized:
    make, _, state, items, pairs = (*instance.__reduce_ex__(5), None, None, None)[:5]
    if make not in (copyreg.__newobj__, copyreg.__newobj_ex__) and state is None:  # type: ignore[attr-defined]
        raise TypeError("its __reduce__ gives no state. Give it __getstate__ and __setstate__.")
    renewals: dict[str, Renewal] = {}
    if type(state) is dict and not _has_own(instance, "__setstate__"):
        renewals = {
            name: Renewal(name, each, locks) for name, each in state.items() if is_live(each)
        }
        state = {name: each for name, each in state.items() if name not in renewals}
    cls = type(instance)
    custom_reducers[cls] = lambda each: (this_instance, ()) if each is instance else NotImplemented
    try:
        return serialize((state, renewals, items and list(items), pairs and dict(pairs)))
    except Exception as error:
        for name, each in state.items() if type(state) is dict else ():
            try:
                serialize(each)
            except Exception:
                raise TypeError(f"its attribute {name!r}: {error}. {_ADVICE}") from None
        raise
    finally:
        del custom_reducers[cls]


def _apply(instance: Any, state: Any, renewals: dict[str, Renewal], items: Any, pairs: Any) -> None:
    """As pickle does, but to an instance that its constructor has filled."""
    if items is not None:
        instance.clear()
        instance.extend(items)
    if pairs is not None:
        instance.clear()
        instance.update(pairs)
    if _has_own(instance, "__setstate__"):
        if state is not None:
            instance.__setstate__(state)
        return
    attributes, slots = state if type(state) is tuple else (state, None)
    attributes, own = dict(attributes or {}), getattr(instance, "__dict__", {})
    for name, renewal in renewals.items():
        attributes[name] = renewal.apply(own.get(name))
    own.update(attributes)  # first, since a thread that the constructor began may be reading them
    if not _has_own(instance, "__getstate__"):
        for name in own.keys() - attributes.keys():
            del own[name]
    for name, value in (slots or {}).items():
        setattr(instance, name, value)
