import shoal
from shoal.experimental import get_local_object_locations, get_object_locations


def test_owners_and_borrowers_can_ask_where_objects_are(cluster, gate):
    head, other = cluster.add_node(), cluster.add_node(num_cpus=2, resources={"other": 1})
    shoal.init(cluster.address)
    stored = shoal.remote(resources={"other": 1})(lambda: bytes(10**6)).remote()
    shoal.wait([stored], fetch_local=False)
    refs = [stored, shoal.put(1), shoal.remote(lambda: gate.wait()).remote()]

    def nodes(refs):
        return [each["node_ids"] for each in get_object_locations(refs).values()]

    expected = [[other.node_id], [head.node_id], []]
    assert nodes(refs) == shoal.get(shoal.remote(nodes).remote(refs)) == expected
    assert get_object_locations(refs)[stored]["object_size"] > 10**6


def test_local_locations_give_sizes_and_only_the_stores_that_hold_a_value(local, gate):
    stored, small = shoal.put(bytes(10**6)), shoal.put(bytes(100))
    late = shoal.remote(lambda: gate.wait()).remote()
    found = get_local_object_locations([stored, small, late])
    here = shoal.get_runtime_context().get_node_id()
    assert [each["node_ids"] for each in found.values()] == [[here], [], []]
    assert 10**6 < found[stored]["object_size"] < 10**6 + 100 and found[small]["object_size"] > 100
    assert found[late]["object_size"] is None
