import os

import pytest

from fake_nvml import card, install_gpus
from kernel_files import GIB, kernel_files
from shoal.model.resources import ACCELERATOR_LABEL, UNIT, Demand, to_amounts, to_floats
from shoal.node.hardware import describe_hardware, thread_variables


@pytest.fixture
def describe(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1, 2, 3})

    def describe(cgroup=None, cards=(), **options):
        install_gpus(monkeypatch, tmp_path, cards)
        unset = dict.fromkeys(["num_cpus", "num_gpus", "memory_bytes", "object_store_bytes"])
        options = {**unset, "resources": {}, "labels": {}, **options}
        return describe_hardware(**options, environ={}, root=kernel_files(tmp_path, "0::/", cgroup))

    return describe


def amounts(hardware):
    return to_floats(hardware.total.amounts.items())


def test_a_pod_s_limits_are_the_node_s_resources(describe):
    hardware = describe({"cpu.max": "50000 100000", "memory.max": 10 * GIB})
    assert amounts(hardware) == {"CPU": 0.5, "memory": 7 * GIB, "object_store_memory": 3 * GIB}
    assert hardware.object_store_bytes == 3 * GIB


@pytest.mark.parametrize("cgroup", [{}, {"cpu.max": "800000 100000"}])
def test_affinity_bounds_the_cpus(describe, cgroup):
    assert amounts(describe(cgroup))["CPU"] == 4


def test_given_values_win_even_with_no_gpu_present(describe):
    hardware = describe(
        num_cpus=0, num_gpus=2, memory_bytes=4, object_store_bytes=1e8, resources={"disk": 0.5}
    )
    assert amounts(hardware) == {"GPU": 2, "memory": 4, "object_store_memory": 1e8, "disk": 0.5}
    assert (hardware.total.gpus, hardware.gpu_ids) == ([UNIT, UNIT], ["0", "1"])
    assert hardware.labels == {}


def test_the_memory_resource_does_not_size_the_store(describe):
    assert describe({"memory.max": 10 * GIB}, memory_bytes=4).object_store_bytes == 3 * GIB


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "A100"),
        ({"labels": {ACCELERATOR_LABEL: "A100-40G"}}, "A100-40G"),
        ({"resources": {"accelerator_type:big": 1}}, "big"),
    ],
)
def test_the_accelerator_type_is_a_label_and_a_resource(describe, options, expected):
    hardware = describe(cards=[card("GPU-a")], **options)
    assert hardware.labels == {ACCELERATOR_LABEL: expected}
    assert amounts(hardware)[f"accelerator_type:{expected}"] == 1
    assert hardware.gpu_models == ["NVIDIA A100-SXM4-40GB"]
    assert hardware.gpu_memory_bytes == [40 * GIB]


def test_a_node_of_mixed_gpus_claims_no_type(describe):
    assert describe(cards=[card("GPU-a"), card("GPU-b", "Tesla T4")]).labels == {}


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"num_cpus": -1}, ValueError, "num_cpus"),
        ({"num_cpus": float("nan")}, ValueError, "num_cpus"),
        ({"num_cpus": 1e-9}, ValueError, "num_cpus"),
        ({"num_cpus": "4"}, TypeError, "num_cpus"),
        ({"num_gpus": 1.5}, ValueError, "num_gpus"),
        ({"num_gpus": 10**9}, ValueError, "num_gpus"),
        ({"memory_bytes": float("inf")}, ValueError, "memory"),
        ({"object_store_bytes": 0}, ValueError, "object_store_memory"),
        ({"object_store_bytes": 17 * GIB}, ValueError, "object_store_memory"),
        ({"resources": {"CPU": 1}}, ValueError, "num_cpus"),
        ({"resources": {"disk": -1}}, ValueError, "disk"),
        ({"resources": {"disk": 10**400}}, ValueError, "disk"),
        ({"resources": {"disk": None}}, TypeError, "disk"),
        ({"resources": {"": 1}}, ValueError, "empty"),
        ({"resources": ["disk"]}, TypeError, "resources"),
        ({"labels": {"a b": "c"}}, ValueError, "a b"),
    ],
)
def test_a_bad_value_is_refused_by_name(describe, options, error, text):
    with pytest.raises(error, match=text):
        describe(**options)


@pytest.mark.parametrize(("cpus", "threads"), [(0, "1"), (0.5, "1"), (2.5, "2"), (8, "8")])
def test_openmp_gets_the_booked_cpus_unless_the_user_chose(cpus, threads):
    demand = Demand(to_amounts({"CPU": cpus}))
    assert thread_variables(demand, {}) == {"OMP_NUM_THREADS": threads}
    assert thread_variables(demand, {"OMP_NUM_THREADS": "3"}) == {}
