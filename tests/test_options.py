import pytest

import shoal
from shoal.util import placement_group

task = shoal.remote(lambda: None)
Actor = shoal.remote(type("Actor", (), {}))


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"num_cpu": 1}, "num_cpu .* Did you mean num_cpus"),
        ({"num_cpus": -1}, "num_cpus"),
        ({"num_cpus": float("nan")}, "num_cpus"),
        ({"num_cpus": float("inf")}, "num_cpus"),
        ({"num_cpus": 1e-9}, "smallest amount"),
        ({"num_gpus": 1.5}, "num_gpus .* whole number"),
        ({"memory": -5}, "memory"),
        ({"resources": {"GPU": 1}}, "Use num_gpus"),
        ({"resources": {"gpus": 1}}, "Did you mean 'GPU'"),
        ({"resources": {"disk": float("nan")}}, "disk"),
        ({"scheduling_strategy": "spread"}, "scheduling_strategy"),
        ({"name": "x" * 5000}, "4096"),
        ({"runtime_env": {"envvars": {}}}, "envvars"),
        ({"fallback_strategy": [{}]}, "Each item of fallback_strategy must be"),
        ({"fallback_strategy": [{"num_cpus": 1}]}, "Each item of fallback_strategy must be"),
        ({"fallback_strategy": [{"label_selector": {"a": "in(("}}]}, "Invalid label selector"),
    ],
)
@pytest.mark.parametrize("target", [task, Actor])
def test_a_wrong_value_is_refused_by_name(target, options, text):
    with pytest.raises(ValueError, match=text):
        target.options(**options)


@pytest.mark.parametrize(
    "options", [{"num_cpus": "1"}, {"num_cpus": True}, {"resources": []}, {"max_retries": 1.5}]
)
def test_a_wrong_type_is_refused_by_name(options):
    with pytest.raises(TypeError, match=next(iter(options))):
        task.options(**options)


def test_an_option_of_the_other_kind_is_refused():
    with pytest.raises(ValueError, match="max_restarts for remote functions"):
        task.options(max_restarts=1)
    with pytest.raises(ValueError, match="max_retries for actors"):
        Actor.options(max_retries=1)


@pytest.mark.parametrize(
    ("bundles", "text"),
    [
        ([], "bundles"),
        ([{}], r"bundles\[0\] is empty"),
        ([{"CPU": 1}, {"CPU": 0}], r"bundles\[1\] is empty"),
        ([{"CPU": -1}], "CPU"),
        ([{"cpu": 1}], "Did you mean 'CPU'"),
        ([{"GPU": 1.5}], "whole number"),
    ],
)
def test_a_wrong_bundle_is_refused_by_name(bundles, text):
    with pytest.raises(ValueError, match=text):
        placement_group(bundles)


def test_names_may_be_of_a_subclass_of_str(local):
    class Text(str):
        pass

    class Grouped:
        def one(self):
            return 1

    actor = shoal.remote(concurrency_groups={Text("io"): 1})(Grouped).remote()
    method = getattr(actor, Text("one")).options(name=Text("q"), concurrency_group=Text("io"))
    assert shoal.get(method.remote()) == 1
    shoal.shutdown()  # hands the call's record to the node
