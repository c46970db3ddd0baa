import gc
import pickle
import weakref

import shoal
from shoal.lifecycle import connected
from shoal.worker.untracking import MOST_TRACKED
from steering import eventually


@shoal.remote
def same(number):
    return number


def after_very_many():
    """Of calls by each path."""
    many = [shoal.put(0) for _ in range(MOST_TRACKED)]
    refs = [same.remote(1), same.remote(number=2), same.remote(many[0])]
    assert shoal.get(refs) == [1, 2, 0]
    return refs


def test_the_collector_does_not_visit_a_driver_s_references_beyond_the_first_many(local):
    assert not any(map(gc.is_tracked, after_very_many()))


def test_such_a_reference_is_released_with_a_cycle_that_holds_it(local):
    cycle = after_very_many()
    object_id, node_access = cycle[0].binary(), connected().node_access
    cycle.append(cycle)
    assert node_access.is_referenced(object_id)
    del cycle
    gc.collect()
    eventually(lambda: not node_access.is_referenced(object_id))


def test_all_of_a_worker_s_references_can_be_found_by_the_collector(local):
    assert shoal.get(shoal.remote(lambda: all(map(gc.is_tracked, after_very_many()))).remote())


def test_one_that_a_pickle_has_pinned_does_not_outlive_its_connection(disconnected):
    shoal.init(num_cpus=1)
    watch = weakref.ref(after_pickling := after_very_many()[0])
    pickle.dumps(after_pickling)
    del after_pickling
    assert watch() is not None
    shoal.shutdown()
    gc.collect()
    assert watch() is None
