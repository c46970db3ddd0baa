import pickle
import re

import numpy as np
import pytest

import shoal
from shoal.util import state
from shoal.util.memory import memory_summary
from steering import eventually

MIB = 2**20


def array(mib=1):
    return np.zeros(mib * MIB, np.uint8)


def reasons(object_id):
    return sorted((row.type, row.reference_type) for row in state.get_objects(object_id))


def fields_of(ref, **options):
    (line,) = [line for line in memory_summary(**options).split("\n") if ref.hex() in line]
    return [field.strip() for field in line.split("|")]


def test_each_reason_for_holding_an_object_is_told(local, gate):
    @shoal.remote
    class Keeper:
        def keep(self, refs):
            self.refs = refs

    plain, argument, inner, lent, pickled = refs = [shoal.put(array()) for _ in range(5)]
    ids = [ref.hex() for ref in refs]
    keeper = Keeper.remote()
    shoal.get(keeper.keep.remote([lent]))
    waiting = shoal.remote(lambda _: gate.wait()).remote([argument])
    outer = shoal.put([inner])
    pickle.dumps(pickled)
    del refs, inner, lent, pickled
    assert reasons(plain) == reasons(outer) == [("DRIVER", "LOCAL_REFERENCE")]
    assert ("DRIVER", "USED_BY_PENDING_TASK") in reasons(argument)
    assert reasons(ids[2]) == [("DRIVER", "CAPTURED_IN_OBJECT")]
    expected = [("DRIVER", "LENT_TO_BORROWER"), ("WORKER", "LOCAL_REFERENCE")]
    eventually(lambda: reasons(ids[3]) == expected)
    assert reasons(ids[4]) == [("DRIVER", "PICKLED_OUT_OF_BAND")]
    assert reasons(keeper._actor_id) == [("DRIVER", "ACTOR_HANDLE")]
    gate.open()
    shoal.get(waiting)


def test_an_argument_that_is_kept_to_rebuild_a_result_says_so(local):
    argument = shoal.put(array())
    result, argument_id = shoal.remote(lambda x: x.copy()).remote(argument), argument.hex()
    shoal.wait([result])
    del argument
    eventually(lambda: reasons(argument_id) == [("DRIVER", "KEPT_FOR_LINEAGE")])


def test_an_array_that_outlives_its_reference_shows_as_pinned(local):
    def pinned():
        rows = state.list_objects(filters=[("reference_type", "=", "PINNED_IN_MEMORY")])
        return [row.object_size // MIB for row in rows if row.type == "DRIVER"]

    value = shoal.get(shoal.put(array(7)))
    assert pinned() == [7]
    del value
    eventually(lambda: pinned() == [])


def test_a_line_has_nine_fields_whatever_its_task_is_called(local, log):
    def second_time_lucky():
        log.add()
        assert len(log.lines()) == 2

    name = "a|b\n\x1b[2J" + "long " * 20
    ref = shoal.remote(second_time_lucky).options(name=name, retry_exceptions=True).remote()
    shoal.get(ref)
    fields = fields_of(ref, line_wrap=False)
    assert len(fields) == len(fields_of(ref)) == 9
    assert fields[3].startswith(r"task a\x7cb\n\x1b[2Jlong")
    assert fields[4:6] == ["FINISHED", "2"]
    assert len(fields_of(ref)[3]) <= 40 < len(fields[3])


def test_the_largest_are_listed_and_all_are_counted(local):
    small = [shoal.put(number) for number in range(5000)]
    large = shoal.put(array(9))
    text = memory_summary(num_entries=1, units="MB")
    assert large.hex() in text
    assert int(re.search(r"and (\d+) more", text)[1]) >= len(small)
    assert state.summarize_objects()["cluster"]["total_objects"] > len(small)


@pytest.mark.parametrize("option", ["group_by", "sort_by", "units", "num_entries"])
def test_a_bad_option_is_refused_by_name(option):
    with pytest.raises(ValueError, match=option):
        memory_summary(**{option: "nonsense"})


def test_the_stores_of_all_nodes_are_summed(cluster):
    cluster.add_node(num_cpus=0, object_store_memory=100 * MIB)
    cluster.add_node(num_cpus=1, object_store_memory=100 * MIB)
    text = memory_summary(cluster.address, stats_only=True)
    assert "Plasma memory usage 0 MiB, 0 objects" in text
    assert not re.search("Spilled|Restored|mmap|queued", text)
    cluster.connect()
    remote = shoal.remote(lambda: array(10)).remote()
    shoal.wait([remote], fetch_local=False)
    first, second = shoal.put(array(60)), shoal.put(array(60))
    held = [shoal.get(first), shoal.get(second)]
    text = shoal.get(shoal.remote(lambda: memory_summary(stats_only=True)).remote())
    assert f"Plasma memory usage 130 MiB, {len(held) + 1} objects" in text
    assert "Spilled 120 MiB" in text
    assert "Restored 120 MiB" in text
    assert "Plasma filesystem mmap usage: 60 MiB" in text
