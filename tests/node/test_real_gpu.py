"""Runs only where there is an NVIDIA GPU, with torch and the `gpu` extra."""

import os
import time
from importlib.util import find_spec

import pytest

import shoal
from shoal.dag import InputNode
from shoal.node.gpus import accelerator_type, find_gpus, sample_gpus

GPUS = find_gpus(None, os.environ)
GIB = 2**30
pytestmark = pytest.mark.skipif(
    not (GPUS and GPUS[0].model and find_spec("torch")), reason="needs a GPU, NVML and torch"
)


def what_cuda_sees():
    import torch

    devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return [(device.name, f"GPU-{device.uuid}", device.total_memory) for device in devices]


class Holder:
    def hold(self, size_bytes):
        import torch

        self.held = torch.ones(size_bytes, dtype=torch.uint8, device="cuda")
        return shoal.get_gpu_ids()

    def double(self, tensor):
        return tensor.cuda() * 2


def used_bytes():
    return sample_gpus([GPUS[0].id])[0][1]


def test_the_node_reports_what_cuda_finds(local):
    short_name = accelerator_type(GPUS[0].model)
    look = shoal.remote(num_gpus=len(GPUS), accelerator_type=short_name)(what_cuda_sees)
    seen = shoal.get(look.remote())
    assert shoal.cluster_resources()["GPU"] == len(seen)
    assert seen[0][0] == GPUS[0].model
    assert seen[0][2] == pytest.approx(GPUS[0].memory_bytes, rel=0.05)


def test_work_that_booked_no_gpu_sees_none(local):
    assert shoal.get(shoal.remote(what_cuda_sees).remote()) == []


def test_fractions_share_a_device_and_its_memory_comes_back(local):
    holders = [shoal.remote(num_gpus=0.5)(Holder).remote() for _ in range(2)]
    first, second = shoal.get([holder.hold.remote(2 * GIB) for holder in holders])
    assert first == second
    held_bytes = used_bytes()
    assert held_bytes >= 4 * GIB
    del holders
    while used_bytes() > held_bytes - 4 * GIB:
        time.sleep(0.05)


def test_cuda_tensors_pass_through_calls_and_graphs(local):
    import torch

    first, second = (shoal.remote(num_gpus=0.5)(Holder).remote() for _ in range(2))
    tensor = torch.arange(100_000).to(torch.bfloat16)
    result = shoal.get(second.double.remote(first.double.remote(tensor)))
    assert result.is_cuda and torch.equal(result.cpu(), tensor * 4)

    with InputNode() as given:
        graph = second.double.bind(first.double.bind(given)).experimental_compile()
    result = shoal.get(graph.execute(tensor))
    graph.teardown()
    assert result.is_cuda and torch.equal(result.cpu(), tensor * 4)


def test_a_driver_that_uses_cuda_can_start_a_cluster_on_a_uuid(disconnected, monkeypatch):
    import torch

    assert torch.ones(1, device="cuda").item() == 1
    uuid = what_cuda_sees()[0][1]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", uuid)
    shoal.init("local", num_cpus=1, include_dashboard=False)

    @shoal.remote(num_gpus=1)
    def compute():
        import torch

        return shoal.get_gpu_ids(), torch.arange(5, device="cuda").sum().item()

    assert shoal.get(compute.remote()) == ([uuid], 10)


def test_a_collective_group_runs_over_nccl(disconnected):
    shoal.init("local", num_cpus=1, include_dashboard=False)
    size = min(len(GPUS), 2)

    @shoal.remote(num_cpus=0, num_gpus=1)
    def total(rank):
        import torch

        from shoal.util import collective

        collective.init_collective_group(size, rank)
        tensor = torch.full((2,), 3.0, device="cuda")
        collective.allreduce(tensor)
        collective.barrier()
        collective.destroy_collective_group()
        return tensor.tolist()

    assert shoal.get([total.remote(rank) for rank in range(size)]) == [[3.0 * size] * 2] * size
