"""References and other ids that are made from bytes."""

import pickle

import pytest

import shoal
from shoal import ObjectRef, exceptions
from shoal.model.settings import MIB
from steering import PATIENCE_S, eventually


@shoal.remote
def call(function, *args):
    return function(*args)


@shoal.remote
class Holder:
    def hold(self, value):
        self.ref = shoal.put(value)
        return self.ref.hex()


def is_freed(text):
    try:
        shoal.get(ObjectRef.from_hex(text), timeout=PATIENCE_S)
    except exceptions.ReferenceCountingAssertionError as error:
        return "made from its id" in str(error)


@pytest.mark.parametrize("size", [1, MIB])
def test_a_reference_s_bytes_lead_back_to_it_here_and_in_a_task(size):
    for ref in shoal.put(bytes(size)), call.remote(bytes, size):
        data = ref.binary()
        assert {ObjectRef(data), ObjectRef.from_binary(data), ObjectRef.from_hex(ref.hex())} == {
            ref
        }
        assert shoal.get(call.remote(lambda data: len(shoal.get(ObjectRef(data))), data)) == size


@pytest.mark.parametrize("size", [1, MIB])
def test_a_reference_from_bytes_keeps_its_object_but_the_bytes_do_not(size):
    holder = Holder.remote()
    text = shoal.get(holder.hold.remote(bytes(size)))
    ref = ObjectRef.from_hex(text)
    assert shoal.get(ref) == bytes(size)
    shoal.get(holder.hold.remote(None))
    assert shoal.get(call.remote(len, ref)) == size
    del ref
    never_read = shoal.get(holder.hold.remote(bytes(size)))
    shoal.get(holder.hold.remote(None))
    own = shoal.put(bytes(size)).hex()
    shoal.get(call.remote(int))
    # Each look holds it for a moment, so a look can overlap the one before.
    eventually(lambda: is_freed(own) and is_freed(never_read))


def test_a_made_up_reference_travels_and_refers_to_nothing():
    random, nil = ObjectRef.from_random(), ObjectRef.nil()
    assert random != ObjectRef.from_random() and not random.is_nil()
    assert ObjectRef(b"\xff" * 28).is_nil()
    for ref in random, nil:
        assert ObjectRef(ref.binary()) == pickle.loads(pickle.dumps(ref)) == ref
        assert shoal.get(call.remote(list, [ref])) == [ref]
        for use in shoal.get, ObjectRef.future, call.remote, lambda ref: shoal.wait([ref]):
            with pytest.raises(ValueError, match="refers to no object"):
                use(ref)


def test_what_is_no_id_is_refused():
    with pytest.raises(ValueError, match="3 bytes are not the id"):
        ObjectRef(b"abc")
    for kind in ObjectRef, shoal.NodeID:
        with pytest.raises(TypeError, match="takes bytes, not str"):
            kind("abc")


@pytest.mark.parametrize("name", ["Actor", "Job", "Node", "PlacementGroup", "Task", "Worker"])
def test_each_kind_of_id_is_made_from_its_bytes_and_its_text(name):
    kind = getattr(shoal, f"{name}ID")
    some = kind.from_random()
    assert kind.from_binary(some.binary()) == kind.from_hex(some.hex()) == some
    assert kind.nil().is_nil() and not some.is_nil()


def test_a_job_s_id_is_also_a_number():
    job = shoal.get_runtime_context().job_id
    assert shoal.JobID.from_int(job.int()) == job
