"""Torch's process groups, made without its global one, which a trainer may be using."""

from __future__ import annotations

import os
import socket
from datetime import timedelta
from importlib.util import find_spec
from typing import Any

from shoal.util.collective.rendezvous import Address, Seat
from shoal.util.collective.types import Backend

DEFAULT_TIMEOUT = timedelta(minutes=30)  # torch's


def is_backend_available(backend: Backend | str) -> bool:
    if find_spec("torch") is None:
        return False
    import torch

    if not torch.distributed.is_available():
        return False
    if Backend(backend) is Backend.GLOO:
        return bool(torch.distributed.is_gloo_available())
    return bool(torch.distributed.is_nccl_available() and torch.cuda.is_available())


def gloo_available() -> bool:
    return is_backend_available(Backend.GLOO)


def nccl_available() -> bool:
    return is_backend_available(Backend.NCCL)


def timeout_of(seat: Seat) -> timedelta:
    return DEFAULT_TIMEOUT if seat.timeout_ms is None else timedelta(milliseconds=seat.timeout_ms)


def serve_store(ip: str, seat: Seat) -> tuple[Any, Address]:
    """Left to itself, torch would listen on every interface."""
    from torch.distributed import TCPStore

    family = socket.AF_INET6 if ":" in ip else socket.AF_INET
    listener = socket.create_server((ip, 0), family=family)
    port = listener.getsockname()[1]
    store = TCPStore(
        ip,
        port,
        is_master=True,
        timeout=timeout_of(seat),
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
    )
    return store, (ip, port)


def connect(ip: str, seat: Seat, store: Any | None, store_address: Address) -> Any:
    import torch.distributed as dist

    if store is None:
        store = dist.TCPStore(*store_address, timeout=timeout_of(seat))
    if seat.backend is Backend.NCCL:
        return dist.ProcessGroupNCCL(store, seat.rank, seat.world_size)
    gloo = dist.ProcessGroupGloo
    if "GLOO_SOCKET_IFNAME" in os.environ:
        return gloo(store, seat.rank, seat.world_size, timeout_of(seat))
    # Gloo would go by the host's name, which on many machines means loopback.
    options = gloo._Options()  # noqa: SLF001
    options._devices = [gloo.create_device(hostname=ip)]  # noqa: SLF001
    options._timeout = timeout_of(seat)  # noqa: SLF001
    return gloo(store, seat.rank, seat.world_size, options)
