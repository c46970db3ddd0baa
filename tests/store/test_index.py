import random

import pytest

from shoal.store.index import INDEX_BYTES, Index


@pytest.mark.parametrize("seed", range(3))
def test_a_place_is_right_or_unknown_whatever_collides(seed):
    rng, index, truth = random.Random(seed), Index(memoryview(bytearray(INDEX_BYTES))), {}
    for number in range(20_000):
        key = rng.randbytes(rng.choice([38, 50]))
        truth[key] = size_bytes, place = rng.randrange(2**40), 64 * number
        index.add(key, size_bytes, place)
        assert index.find(key, size_bytes) == place
        assert index.find(key, size_bytes + 1) is None
    removed = set(rng.sample(sorted(truth), 5000))
    for key in removed:
        index.remove(key, truth[key][1])
    found = {key: index.find(key, size_bytes) for key, (size_bytes, _) in truth.items()}
    assert all(found[key] is None for key in removed)
    assert all(place in (None, truth[key][1]) for key, place in found.items())
    assert sum(place is not None for place in found.values()) > 5000


def test_a_record_that_is_half_written_is_not_believed():
    key, before, after = b"k" * 38, bytearray(INDEX_BYTES), bytearray(INDEX_BYTES)
    Index(memoryview(before)).add(key, 100, 0x0102030440)
    Index(memoryview(after)).add(key, 100, 0x0506070880)
    start = before.index(0x40)
    for cut in range(start, start + 64):
        torn = Index(memoryview(after[:cut] + before[cut:]))
        assert torn.find(key, 100) in (None, 0x0102030440, 0x0506070880)


def test_a_place_can_be_removed_without_its_key():
    index = Index(memoryview(bytearray(INDEX_BYTES)))
    index.add(b"first", 1, 0)
    index.add(b"second", 1, 64)
    index.remove_place(0)
    assert (index.find(b"first", 1), index.find(b"second", 1)) == (None, 64)
