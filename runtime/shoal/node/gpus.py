"""Finds the NVIDIA GPUs that this node may use, and samples them.

NVML lists what the container can reach, and ignores CUDA_VISIBLE_DEVICES. Without the `gpu` extra
the devices are only counted, and their model and memory stay unknown.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

DEVICE_DIR = "/dev"
_DRIVER_FILES = ("nvidiactl", "dxg")  # the second is WSL's
_BRANDS = ("nvidia", "tesla", "geforce", "quadro", "grid")


class Gpu(Struct, frozen=True):
    id: str  # as CUDA_VISIBLE_DEVICES names it
    model: str = ""
    memory_bytes: int = 0


class _Device(Struct, frozen=True):
    """A whole GPU, or one MIG instance of it."""

    gpu: Gpu
    index: str  # "1", or "1:0" for a MIG instance
    uuid: str = ""
    parent_uuid: str = ""
    old_mig_name: str = ""  # MIG-<GPU's UUID>/<GPU instance>/<compute instance>
    handle: Any = None


def find_gpus(count: int | None, environ: Mapping[str, str]) -> list[Gpu]:
    """The visible GPUs. A `count` is the truth: there are that many, whatever is found."""
    if count == 0:
        return []
    with _nvml() as nvml:
        devices = _count_devices() if nvml is None else _list_devices(nvml)
    names = _cuda_names(environ)
    if names is None:
        gpus = _granted_to_container(devices, environ.get("NVIDIA_VISIBLE_DEVICES", ""))
        if count is None:
            return gpus
        taken = {gpu.id for gpu in gpus}
        assumed = [Gpu(str(index)) for index in range(count) if str(index) not in taken]
        return (gpus + assumed)[:count]

    if count is not None and count > len(names):
        raise ValueError(
            f"num_gpus is {count}, but CUDA_VISIBLE_DEVICES="
            f"{environ['CUDA_VISIBLE_DEVICES']!r} allows only {len(names)}."
        )
    gpus = []
    for name in names[:count]:
        found = _named(devices, name)
        if found:
            gpus.append(replace(found[0].gpu, id=name))
        elif count is not None or (devices and nvml is None and not name.isdecimal()):
            gpus.append(Gpu(name))
        else:
            break  # CUDA ignores all that follows a name it does not know
    return gpus


def sample_gpus(gpu_ids: Sequence[str]) -> list[tuple[float, int, int]]:
    """Use in percent, and used and total bytes, for each GPU. Zeros where NVML cannot tell."""
    if not gpu_ids:
        return []
    with _nvml() as nvml:
        devices = [] if nvml is None else _list_devices(nvml)
        samples = []
        for gpu_id in gpu_ids:
            use = memory = None
            if found := _named(devices, gpu_id):
                use = _ask(nvml, "nvmlDeviceGetUtilizationRates", found[0].handle)
                memory = _ask(nvml, "nvmlDeviceGetMemoryInfo", found[0].handle)
            used, total = (0, 0) if memory is None else (memory.used, memory.total)
            samples.append((0.0 if use is None else float(use.gpu), used, total))
        return samples


def accelerator_type(model: str) -> str:
    """A model's short name: "Tesla V100-SXM2-16GB" is V100, and "GeForce RTX 4090" is RTX-4090."""
    plain = "".join(char if char.isascii() and char.isalnum() else " " for char in model)
    words = []
    for word in plain.split():
        if word.lower() not in _BRANDS:
            words.append(word)
            if not word.isalpha():
                break
    return "-".join(words)


def _cuda_names(environ: Mapping[str, str]) -> list[str] | None:
    text = environ.get("CUDA_VISIBLE_DEVICES")
    if text is None:
        return None
    names = []
    for name in map(str.strip, text.split(",")):
        if not (name.isdecimal() or name.startswith(("GPU-", "MIG-"))):
            break  # as for "", "-1" and "NoDevFiles"
        names.append(name)
    return list(dict.fromkeys(names))


def _granted_to_container(devices: list[_Device], text: str) -> list[Gpu]:
    """Applies NVIDIA_VISIBLE_DEVICES, for a container that can reach more than it was given."""
    if text == "none":
        return []
    names = [name.strip() for name in text.split(",")]
    if not all(name[:1].isdecimal() or name.startswith(("GPU-", "MIG-")) for name in names):
        # "all", or the devices were granted in another way: "void", a CDI name or a path.
        return [device.gpu for device in devices]
    if len(devices) <= len(names):
        # The runtime has applied it already, and numbered the devices anew.
        return [device.gpu for device in devices]
    granted: dict[str, Gpu] = {}
    for name in names:
        for device in _named(devices, name):
            granted.setdefault(device.index, device.gpu)
        if name.startswith(("GPU-", "MIG-")) and not devices[0].uuid:
            granted[name] = Gpu(name)  # only NVML could tell which one it is
    return list(granted.values())


def _named(devices: list[_Device], name: str) -> list[_Device]:
    """The device of that index or UUID, which may be cut short, or the MIG instances on it."""
    if name.startswith("GPU-"):
        return [d for d in devices if d.uuid.startswith(name) or d.parent_uuid.startswith(name)]
    if name.startswith("MIG-"):
        return [d for d in devices if d.uuid.startswith(name) or d.old_mig_name == name]
    return [d for d in devices if name in (d.index, d.index.partition(":")[0])]


def _device_files() -> list[str]:
    try:
        return os.listdir(DEVICE_DIR)
    except OSError:
        return []


def _count_devices() -> list[_Device]:
    count = sum(name.startswith("nvidia") and name[6:].isdecimal() for name in _device_files())
    return [_Device(Gpu(str(index)), str(index)) for index in range(count)]


@contextmanager
def _nvml() -> Iterator[Any]:
    """The NVML module, or None. It is shut down after use, so that no fork inherits it."""
    nvml = _start_nvml()
    try:
        yield nvml
    finally:
        if nvml is not None:
            _ask(nvml, "nvmlShutdown")


def _start_nvml() -> Any:
    if not any(os.path.exists(f"{DEVICE_DIR}/{name}") for name in _DRIVER_FILES):
        return None
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        warnings.warn(f"NVML did not start, so GPUs are only counted: {error}", stacklevel=1)
        return None
    return pynvml


def _list_devices(nvml: Any) -> list[_Device]:
    devices: list[_Device] = []
    for index in range(_ask(nvml, "nvmlDeviceGetCount") or 0):
        handle = _ask(nvml, "nvmlDeviceGetHandleByIndex", index)
        if handle is None:
            continue  # it has fallen off the bus, or is not ours to open
        model = _ask(nvml, "nvmlDeviceGetName", handle) or ""
        uuid = _ask(nvml, "nvmlDeviceGetUUID", handle) or ""
        mig_mode = _ask(nvml, "nvmlDeviceGetMigMode", handle)
        if mig_mode and mig_mode[0]:
            devices += _list_mig_instances(nvml, handle, index, uuid, model)
        else:
            gpu = Gpu(str(index), model, _memory_bytes(nvml, handle))
            devices.append(_Device(gpu, str(index), uuid, handle=handle))
    return devices


def _list_mig_instances(
    nvml: Any, parent: Any, index: int, parent_uuid: str, parent_model: str
) -> Iterator[_Device]:
    for slot in range(_ask(nvml, "nvmlDeviceGetMaxMigDeviceCount", parent) or 0):
        handle = _ask(nvml, "nvmlDeviceGetMigDeviceHandleByIndex", parent, slot)
        uuid = None if handle is None else _ask(nvml, "nvmlDeviceGetUUID", handle)
        if not uuid:
            continue
        model = _ask(nvml, "nvmlDeviceGetName", handle) or parent_model
        instance = _ask(nvml, "nvmlDeviceGetGpuInstanceId", handle)
        compute = _ask(nvml, "nvmlDeviceGetComputeInstanceId", handle)
        old_name = f"MIG-{parent_uuid}/{instance}/{compute}"
        gpu = Gpu(uuid, model, _memory_bytes(nvml, handle))
        yield _Device(gpu, f"{index}:{slot}", uuid, parent_uuid, old_name, handle)


def _memory_bytes(nvml: Any, handle: Any) -> int:
    memory = _ask(nvml, "nvmlDeviceGetMemoryInfo", handle)
    return 0 if memory is None else int(memory.total)


def _ask(nvml: Any, function: str, *args: Any) -> Any:
    """None if the call fails: many are unsupported on some models, or forbidden in a container."""
    try:
        answer = getattr(nvml, function)(*args)
    except (nvml.NVMLError, UnicodeDecodeError):
        return None
    return answer.decode(errors="replace") if isinstance(answer, bytes) else answer
