from shoal.gateway.dashboard.history import CLUSTER, POINTS, History


def test_the_cluster_s_share_weighs_each_node_by_its_size():
    history = History()
    history.add(1, {"small": {"cpu": (2, 2), "gpu/0": (50, 100)}, "large": {"cpu": (0, 8)}})
    assert history.of(CLUSTER) == {"times": [1], "series": {"cpu": [20]}}
    assert history.of("small")["series"] == {"cpu": [100], "gpu/0": [50]}


def test_silence_is_a_gap_and_a_node_that_left_is_forgotten():
    history = History()
    for time, nodes in enumerate([{}, {"a": {"cpu": (1, 2)}}, {}, {"a": {"cpu": (3, 2)}}]):
        history.add(time, nodes)
    assert history.of("a")["series"] == {"cpu": [None, 50, None, 100]}
    for time in range(POINTS):
        history.add(time, {})
    assert history.of("a") == {"times": list(range(POINTS)), "series": {}}
