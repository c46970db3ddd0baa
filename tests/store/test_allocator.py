import random

import pytest

from shoal.model.settings import GIB, MIB
from shoal.store.allocator import CHUNK_BYTES, Allocator, padded


def test_freed_neighbours_merge():
    allocator = Allocator(4096)
    starts = [allocator.allocate(1024) for _ in range(4)]
    assert allocator.allocate(1) is None
    for index in (0, 2, 1):
        allocator.free(starts[index], 1024)
    assert allocator.allocate(3072) == 0


def test_used_memory_is_taken_before_new_memory():
    allocator = Allocator(10 * MIB)
    first, _ = allocator.allocate(8 * MIB), allocator.allocate(MIB)
    allocator.free(first, 8 * MIB)
    assert allocator.allocate(MIB) == first


def test_offsets_go_past_four_gibibytes():
    allocator = Allocator(16 * GIB)
    assert [allocator.allocate(5 * GIB) for _ in range(4)] == [0, 5 * GIB, 10 * GIB, None]


@pytest.mark.parametrize("seed", range(20))
def test_ranges_never_overlap_and_are_refused_only_when_no_gap_fits(seed):
    rng, allocator, live = random.Random(seed), Allocator(63 * MIB), {}
    for _ in range(1000):
        edges = [0]
        for start in sorted(live):
            edges += [start, start + padded(live[start])]
        edges.append(63 * MIB)
        assert edges == sorted(edges)
        gaps = list(zip(edges[::2], edges[1::2], strict=True))
        assert allocator.used_bytes == sum(map(padded, live.values()))
        if (dice := rng.random()) < 0.5:
            size = rng.randrange(rng.choice([100, MIB, 12 * MIB]))
            if (start := allocator.allocate(size)) is None:
                assert all(end - start < padded(size) for start, end in gaps)
            else:
                assert start % 64 == 0 and start not in live
                live[start] = size
        elif dice < 0.9 and live:
            start = rng.choice(list(live))
            allocator.free(start, live.pop(start))
        elif idle := allocator.take_idle_range(4 * CHUNK_BYTES):
            first, last = idle[0], min(sum(idle), 63 * MIB)
            assert any(start <= first and last <= end for start, end in gaps)
    for start, size in live.items():
        allocator.free(start, size)
    assert allocator.allocate(63 * MIB) == 0
