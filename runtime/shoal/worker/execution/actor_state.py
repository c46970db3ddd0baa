"""A moving actor's state, as one value: saving it, and giving it to a new instance.

The state is pickled apart, inside the value, so that its arrays arrive as writable copies and pin
nothing.
"""

from __future__ import annotations

import pickle
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from operator import call
from typing import Any, NamedTuple

from shoal.model.ids import ObjectId
from shoal.model.specs import SavedState
from shoal.worker.classes import Classes, copied_classes
from shoal.worker.execution.background import Background, Inside, abandon_pools, count_running
from shoal.worker.execution.footprint import Footprint
from shoal.worker.execution.live_attributes import Live
from shoal.worker.execution.state_pickle import (
    Parts,
    Surroundings,
    has_own,
    live_in,
    load_state,
    serialize_state,
)
from shoal.worker.leader_followers import LeaderFollowers
from shoal.worker.object_ref import ObjectRef, new_ref
from shoal.worker.objects import Objects
from shoal.worker.ownership.owner import Owner
from shoal.worker.reading import entry_of
from shoal.worker.serialization import Serialized, serialize

_JOURNALLED_BYTES = 64 * 1024
_RESTORE_PATIENCE_S = 10.0
_OWN_PICKLING = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")

# Stops an async actor's loops, for good if what it gives is called.
Paused = Callable[[], AbstractContextManager[Callable[[], object]]]


class Loaded(NamedTuple):
    chunks: list[Any]
    buffers: list[Any]
    refs: list[ObjectRef[Any]]  # those inside the pickle
    fences: dict[ObjectId, ObjectRef[None]]  # see `Remains.fences`
    needs_constructor: str  # why the state is not enough without it, if it is not


class ActorState:
    def __init__(self, poller: LeaderFollowers, owner: Owner, objects: Objects) -> None:
        self._poller = poller
        self._owner = owner
        self._objects = objects
        self._classes: Classes = {}
        self._started: Counter[str] = Counter()  # threads and tasks, by the constructor
        self._needs_constructor = ""

    def on_class_loaded(self) -> None:
        self._classes = copied_classes()

    def on_constructed(self, instance: object, footprint: Footprint) -> None:
        if own := [name for name in _OWN_PICKLING if has_own(instance, name)]:
            self._needs_constructor = f"its class has {own[0]}"
        elif deed := footprint.deed():
            self._needs_constructor = f"it {deed}"
        with suppress(Exception):  # then saving it will say why
            self._started = count_running(live_in(instance))

    def save(
        self, instance: object, inside: Inside, paused: Paused, patience_s: float
    ) -> tuple[SavedState, list[ObjectRef[Any]]]:
        """With the reference that keeps it, unless the head does."""
        background = Background(inside, self._started, patience_s)
        # What `__getstate__` leaves out is not Shoal's to wait for.
        left_out = inside(lambda: _left_out(instance))

        def find() -> list[Live]:
            return [each for each in live_in(instance) if each.place[0] not in left_out]

        with background.at_rest(find), paused() as stay_paused, ExitStack() as locks:
            own_parts = Parts.of(instance) if has_own(instance, "__getstate__") else None
            background.take_locks(find(), locks)
            background.check(lives := find())
            parts = own_parts or Parts.of(instance)
            inner = serialize_state(instance, parts, self._classes, background.items_of)
            kept = self._keep(inner)
            abandon_pools(lives, type(instance).__name__)
            stay_paused()
        return kept

    def _keep(self, inner: Serialized) -> tuple[SavedState, list[ObjectRef[Any]]]:
        with self._poller.lock:
            made = self._owner.remains.fences(self._owner.new_id)
            fences = {key: new_ref(entry, self._objects) for key, entry in made.items()}
        chunks = list(map(pickle.PickleBuffer, inner.chunks))
        whole = serialize((chunks, inner.buffers, inner.refs, fences, self._needs_constructor))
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
        with ExitStack() as locks:
            # A thread that the constructor has begun must not write back what it read before.
            lives = live_in(instance)
            with suppress(TypeError):  # one that stays held guards nothing of the state
                Background(call, self._started, _RESTORE_PATIENCE_S).take_locks(lives, locks)
            surroundings = Surroundings(instance, self._classes, {e.place: e for e in lives})
            load_state(b"".join(loaded.chunks), buffers, surroundings)


def _left_out(instance: object) -> set[str]:
    if not (has_own(instance, "__getstate__") and (lives := live_in(instance))):
        return set()
    return {each.place[0] for each in lives} - Parts.of(instance).attributes().keys()
