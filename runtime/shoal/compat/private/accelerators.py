"""`ray._private.accelerators`. Ray's own probes hardware and a cloud's metadata server."""

from __future__ import annotations

from importlib.util import find_spec

from shoal.model.resources import GPU

# Each maker's variable for the devices that a process may use.
ASCEND_RT_VISIBLE_DEVICES_ENV_VAR = "ASCEND_RT_VISIBLE_DEVICES"
CUDA_VISIBLE_DEVICES_ENV_VAR = "CUDA_VISIBLE_DEVICES"
HIP_VISIBLE_DEVICES_ENV_VAR = "HIP_VISIBLE_DEVICES"
NEURON_RT_VISIBLE_CORES_ENV_VAR = "NEURON_RT_VISIBLE_CORES"

HPU_PACKAGE_AVAILABLE = find_spec("habana_frameworks") is not None


class GpuRules:
    @staticmethod
    def validate_resource_request_quantity(quantity: float) -> tuple[bool, str | None]:
        if quantity > 1 and quantity % 1:
            return False, f"More than one GPU must be a whole number of them, not {quantity}."
        return True, None


def get_all_accelerator_resource_names() -> set[str]:
    return {GPU}


def get_accelerator_manager_for_resource(resource_name: str) -> type[GpuRules] | None:
    return GpuRules if resource_name == GPU else None
