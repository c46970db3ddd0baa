"""What a group's members do together. Results are written into the tensors that they pass.

A tensor is torch's, or any array that shares its memory through DLPack, as numpy's and CuPy's do.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from shoal.util.collective.membership import Member, member_of
from shoal.util.collective.types import ReduceOp


def allreduce(tensor: Any, group_name: str = "default", op: ReduceOp = ReduceOp.SUM) -> None:
    group = member_of(group_name).process_group()
    with _written([tensor]) as tensors:
        group.allreduce(tensors, _options("Allreduce", op=op)).wait()


def reduce(
    tensor: Any, dst_rank: int = 0, group_name: str = "default", op: ReduceOp = ReduceOp.SUM
) -> None:
    member = _member_with(group_name, dst_rank)
    # Gloo leaves partial sums in the others' tensors.
    with _written([tensor if member.seat.rank == dst_rank else _read(tensor).clone()]) as tensors:
        member.process_group().reduce(tensors, _options("Reduce", op, dst_rank)).wait()


def broadcast(tensor: Any, src_rank: int = 0, group_name: str = "default") -> None:
    member = _member_with(group_name, src_rank)
    with _written([_read(tensor) if member.seat.rank == src_rank else tensor]) as tensors:
        member.process_group().broadcast(tensors, _options("Broadcast", root=src_rank)).wait()


def allgather(tensor_list: Sequence[Any], tensor: Any, group_name: str = "default") -> None:
    group = _member_for_each(group_name, tensor_list).process_group()
    with _written(tensor_list) as tensors:
        group.allgather([tensors], [_read(tensor)]).wait()


def reducescatter(
    tensor: Any,
    tensor_list: Sequence[Any],
    group_name: str = "default",
    op: ReduceOp = ReduceOp.SUM,
) -> None:
    group = _member_for_each(group_name, tensor_list).process_group()
    parts = [_read(each).clone() for each in tensor_list]
    with _written([tensor]) as tensors:
        group.reduce_scatter(tensors, [parts], _options("ReduceScatter", op=op)).wait()


def send(tensor: Any, dst_rank: int, group_name: str = "default") -> None:
    _group_with_peer(group_name, dst_rank).send([_read(tensor)], dst_rank, 0).wait()


def recv(tensor: Any, src_rank: int, group_name: str = "default") -> None:
    group = _group_with_peer(group_name, src_rank)
    with _written([tensor]) as tensors:
        group.recv(tensors, src_rank, 0).wait()


def barrier(group_name: str = "default") -> None:
    member_of(group_name).process_group().barrier(_options("Barrier")).wait()


def _member_with(group_name: str, rank: int) -> Member:
    member = member_of(group_name)
    if not 0 <= rank < member.seat.world_size:
        raise ValueError(f"A group of {member.seat.world_size} has no rank {rank}.")
    return member


def _group_with_peer(group_name: str, rank: int) -> Any:
    member = _member_with(group_name, rank)
    if rank == member.seat.rank:
        raise ValueError(f"Rank {rank} is this process, which cannot be both ends.")
    return member.process_group()


def _member_for_each(group_name: str, tensors: Sequence[Any]) -> Member:
    member = member_of(group_name)
    if len(tensors) != (size := member.seat.world_size):
        raise ValueError(
            f"tensor_list takes a tensor for each of {size} ranks, not {len(tensors)}."
        )
    return member


def _options(operation: str, op: ReduceOp | None = None, root: int | None = None) -> Any:
    import torch.distributed as dist

    options = getattr(dist, f"{operation}Options")()
    if op is not None:
        options.reduceOp = getattr(dist.ReduceOp, ReduceOp(op).name)
    if root is not None:
        options.rootRank = root
    return options


def _is_read_only(array: Any) -> bool:
    return not getattr(getattr(array, "flags", None), "writeable", True)


def _view(array: Any) -> Any:
    import torch

    if isinstance(array, torch.Tensor):
        return array.detach()
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"A collective takes tensors or arrays, not {type(array).__name__}.")
    if min(getattr(array, "strides", None) or [0]) < 0:  # torch would abort the process
        raise ValueError("A collective cannot use a reversed view of an array. Pass a copy.")
    return torch.from_dlpack(array)


def _read(array: Any) -> Any:
    return _view(array.copy() if _is_read_only(array) else array).contiguous()


@contextmanager
def _written(arrays: Sequence[Any]) -> Iterator[list[Any]]:
    if any(map(_is_read_only, arrays)):
        raise ValueError(
            "This array is read-only, as arguments and stored arrays are, and the result must be "
            "written into it. Pass a copy."
        )
    views = list(map(_view, arrays))
    dense = [view.contiguous() for view in views]
    yield dense
    for view, result in zip(views, dense, strict=True):
        if result is not view:
            view.copy_(result)
