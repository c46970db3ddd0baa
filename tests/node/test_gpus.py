import sys

import pytest

from fake_nvml import GIB, card, install_gpus
from shoal.node.gpus import Gpu, accelerator_type, find_gpus, sample_gpus

CUDA = "CUDA_VISIBLE_DEVICES"
NVIDIA = "NVIDIA_VISIBLE_DEVICES"


@pytest.fixture
def nvml(monkeypatch, tmp_path):
    cards = [card("GPU-aa11", use=70), card("GPU-bb22", b"Tesla T4", 16 * GIB), card("GPU-cc33")]
    return install_gpus(monkeypatch, tmp_path, cards)


def ids(count=None, **environ):
    return [gpu.id for gpu in find_gpus(count, environ)]


def test_models_and_memory_are_found_and_nvml_is_shut_down(nvml):
    assert find_gpus(None, {})[1] == Gpu("1", "Tesla T4", 16 * GIB)
    assert find_gpus(None, {CUDA: "GPU-bb"}) == [Gpu("GPU-bb", "Tesla T4", 16 * GIB)]
    assert nvml.users == 0


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, ["0", "1", "2"]),
        ({CUDA: "2, 0"}, ["2", "0"]),
        ({CUDA: "GPU-cc33,1"}, ["GPU-cc33", "1"]),
        ({CUDA: "0,7,1"}, ["0"]),
        ({CUDA: "1,-1,2"}, ["1"]),
        ({CUDA: ""}, []),
        ({CUDA: "NoDevFiles"}, []),
        ({NVIDIA: "all"}, ["0", "1", "2"]),
        ({NVIDIA: "void"}, ["0", "1", "2"]),
        ({NVIDIA: "none"}, []),
        ({NVIDIA: "GPU-cc33"}, ["2"]),
        ({NVIDIA: "1,2"}, ["1", "2"]),
        ({NVIDIA: "4,5,6"}, ["0", "1", "2"]),  # the host's indices, already applied
        ({NVIDIA: "4,5,6", CUDA: "1"}, ["1"]),
    ],
)
def test_the_visibility_variables_are_respected(nvml, environ, expected):
    assert ids(**environ) == expected


def test_a_given_count_is_the_truth(nvml):
    assert ids(0) == []
    assert ids(1, **{NVIDIA: "all"}) == ["0"]
    assert ids(4) == ["0", "1", "2", "3"]
    assert ids(2, **{CUDA: "2,5,6"}) == ["2", "5"]
    with pytest.raises(ValueError, match=r"num_gpus is 2, but CUDA_VISIBLE_DEVICES='1'"):
        ids(2, **{CUDA: "1"})


def test_each_mig_instance_is_a_gpu(monkeypatch, tmp_path):
    instances = [card("MIG-x1", total=5 * GIB, use=None), None, card("MIG-y2", total=10 * GIB)]
    install_gpus(monkeypatch, tmp_path, [card("GPU-aa", instances=instances), card("GPU-bb")])
    assert ids() == ["MIG-x1", "MIG-y2", "1"]
    assert ids(**{NVIDIA: "0:2"}) == ids(**{NVIDIA: "MIG-y2"}) == ["MIG-y2"]
    for name in ("MIG-y2", "MIG-GPU-aa/10/0"):
        (gpu,) = find_gpus(None, {CUDA: name})
        assert (gpu.id, gpu.memory_bytes) == (name, 10 * GIB)
    assert sample_gpus(["MIG-x1"]) == [(0, 5 * GIB // 4, 5 * GIB)]


def test_a_gpu_that_cannot_be_opened_is_left_out(nvml):
    nvml.cards[1] = None
    assert ids() == ["0", "2"]


def test_without_a_driver_nvml_is_not_imported(monkeypatch, tmp_path):
    install_gpus(monkeypatch, tmp_path, [])
    monkeypatch.setitem(sys.modules, "pynvml", object())  # any use of it fails
    assert ids() == ids(**{CUDA: "0,1"}) == []
    assert ids(2) == ["0", "1"]
    assert sample_gpus(["0"]) == [(0, 0, 0)]


def test_without_the_extra_gpus_are_counted(nvml, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert find_gpus(None, {}) == [Gpu("0"), Gpu("1"), Gpu("2")]
    assert ids(**{CUDA: "GPU-bb22"}) == ids(**{NVIDIA: "GPU-bb22"}) == ["GPU-bb22"]


def test_a_broken_nvml_is_warned_about(nvml):
    nvml.starts = None
    with pytest.warns(UserWarning, match="NVML did not start"):
        assert ids() == ["0", "1", "2"]


def test_samples_come_in_the_order_asked(nvml):
    assert sample_gpus(["GPU-bb22", "9", "0"]) == [
        (0, 4 * GIB, 16 * GIB),
        (0, 0, 0),
        (70, 10 * GIB, 40 * GIB),
    ]
    assert nvml.users == 0


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("Tesla V100-SXM2-16GB", "V100"),
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "A100"),
        ("NVIDIA A10G", "A10G"),
        ("NVIDIA GeForce RTX 4090", "RTX-4090"),
    ],
)
def test_the_accelerator_type_is_the_model_s_short_name(model, expected):
    assert accelerator_type(model) == expected
