import pytest

import shoal
from scraping import fetch, own_node, samples, values
from shoal.util.metrics import Counter, Gauge, Histogram
from steering import eventually


@pytest.fixture
def reporting(_shutdown_after_module):
    if not shoal.is_initialized():
        config = {"metrics_report_interval_ms": 20}
        shoal.init("local", num_cpus=2, include_dashboard=False, _system_config=config)


def test_counters_add_up_over_processes_and_outlive_them(reporting):
    counter = Counter("rows", "Rows read.", ("shard",)).set_default_tags({"shard": "a"})
    count = shoal.remote(max_calls=1)(lambda: counter.inc(2))
    shoal.get([count.remote() for _ in range(5)])
    counter.inc(tags={"shard": "b"})
    eventually(lambda: values("ray_rows_total", shard="a") == [10])
    eventually(lambda: values("ray_rows_total", shard="b") == [1])


def test_a_gauge_has_its_latest_value_and_goes_with_its_process(reporting):
    @shoal.remote
    class Queue:
        def report(self):
            gauge = Gauge("depth")
            for value in (5, 3, None):
                gauge.set(value)
            return shoal.get_runtime_context().get_worker_id()

    actor = Queue.remote()
    worker_id = shoal.get(actor.report.remote())
    eventually(lambda: values("ray_depth", WorkerId=worker_id) == [3])
    shoal.kill(actor)
    eventually(lambda: values("ray_depth") == [])


def test_a_histogram_s_buckets_are_cumulative_and_include_their_bounds(reporting):
    histogram = Histogram("latency", boundaries=[2, 1])
    for total, value in enumerate((0.5, 1, 1.5, 7), 1):
        histogram.observe(value)
        eventually(lambda total=total: values("ray_latency_count") == [total])
    buckets = {each.labels["le"]: each.value for each in samples("ray_latency_bucket")}
    assert buckets == {"1.0": 2, "2.0": 3, "+Inf": 4}
    assert values("ray_latency_sum") == [10]


def test_tags_and_descriptions_stay_text(reporting):
    text = '<b>"} 9\nray_injected 1\\'
    Gauge("odd", text + "\ud800", ("who",)).set(1, {"who": text})
    eventually(lambda: values("ray_odd", who=text) == [1])
    assert values("ray_injected") == []


def test_names_that_clash_do_not_spoil_the_page(reporting):
    Gauge("running_jobs").set(77)
    Histogram("size", boundaries=[1]).observe(1)
    Histogram("size", boundaries=[1, 2]).observe(1)
    Gauge("size_count").set(5)
    Counter("size").inc()
    eventually(lambda: values("shoal_application_samples_dropped") == [2])
    assert values("ray_running_jobs") == values("ray_size_count") == [1]
    types = [
        line.split()[2] for line in fetch(own_node(), "/metrics")[1].split("\n") if "# TYPE" in line
    ]
    assert len(types) == len(set(types))


@pytest.mark.parametrize(
    ("misuse", "error", "text"),
    [
        (lambda: Counter(""), ValueError, "empty"),
        (lambda: Counter("a", tag_keys=["x"]), TypeError, "tuple"),
        (lambda: Counter("a").inc(0), ValueError, ">0"),
        (lambda: Counter("a").inc(float("nan")), ValueError, ">0"),
        (lambda: Counter("a").inc("1"), TypeError, "int or float"),
        (lambda: Counter("a", tag_keys=("x",)).inc(), ValueError, "Missing value.*x"),
        (lambda: Counter("a", tag_keys=("x",)).inc(1, {"x": 1}), TypeError, "must be str"),
        (lambda: Counter("a").set_default_tags({"x": "1"}), ValueError, "'x'"),
        (lambda: Histogram("a"), ValueError, "boundaries"),
        (lambda: Histogram("a", boundaries=[0, 1]), ValueError, "positive"),
        (lambda: Histogram("a", boundaries=[1]).observe(float("nan")), ValueError, "NaN"),
    ],
)
def test_misuse_is_refused(misuse, error, text):
    with pytest.raises(error, match=text):
        misuse()


def test_a_name_that_prometheus_refuses_is_warned_of_and_not_published(reporting):
    with pytest.warns(UserWarning, match="'a-b'"):
        Gauge("a-b").set(1)
    Gauge("after").set(1)
    eventually(lambda: values("ray_after"))
    assert "a-b" not in fetch(own_node(), "/metrics")[1]


def test_what_a_job_s_workers_recorded_last_is_not_lost(cluster):
    node = cluster.add_node(_system_config={"metrics_report_interval_ms": 3_600_000})
    cluster.connect()
    shoal.get(shoal.remote(lambda: Counter("last").inc()).remote())
    Counter("last").inc(2)
    shoal.shutdown()
    address = node.node_ip_address, node.metrics_export_port
    eventually(lambda: values("ray_last_total", address) == [3])
