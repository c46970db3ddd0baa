import pickle
import tracemalloc

import numpy as np
import pytest

from shoal.util.snapshots import Snapshot


@pytest.mark.parametrize("kind", [np.array, list])
def test_a_large_value_that_many_calls_share_is_kept_once(kind):
    large = kind([n / 3 for n in range(120_000)])
    tracemalloc.start()
    try:
        snapshots = [Snapshot((n, large)) for n in range(50)]
        kept_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept_bytes < 10_000_000
    number, copy = pickle.loads(pickle.dumps(snapshots[7], 5))
    assert number == 7 and list(copy) == list(large)
