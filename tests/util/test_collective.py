import numpy as np
import pytest

import shoal
from shoal.util import collective
from shoal.util.collective.types import ReduceOp

torch = pytest.importorskip("torch")


@shoal.remote(num_cpus=0)
class Member:
    def run(self, function, *args):
        return function(*args)


@pytest.fixture(scope="module")
def members():
    """Shared, since each takes seconds to import torch."""
    shoal.shutdown()
    shoal.init("local", num_cpus=2, include_dashboard=False)
    members = [Member.remote() for _ in range(3)]
    in_each(members, lambda rank: collective.init_collective_group(3, rank, "gloo"))
    yield members
    shoal.shutdown()


def in_each(members, function):
    return shoal.get([member.run.remote(function, rank) for rank, member in enumerate(members)])


@pytest.mark.parametrize(
    ("op", "expected"),
    [(ReduceOp.SUM, 9), (ReduceOp.PRODUCT, 24), (ReduceOp.MIN, 2), (ReduceOp.MAX, 4)],
)
def test_all_get_the_reduction(members, op, expected):
    def work(rank):
        tensor = torch.full((2,), rank + 2.0, requires_grad=True)
        collective.allreduce(tensor, op=op)
        return tensor.tolist()

    assert in_each(members, work) == [[expected] * 2] * 3


def test_a_result_is_written_through_a_view_of_an_array(members):
    def work(rank):
        array = np.full((2, 2), rank + 1)
        collective.allreduce(array[:, 1])
        return array.tolist()

    assert in_each(members, work) == [[[own, 6]] * 2 for own in (1, 2, 3)]


def test_reduce_changes_only_the_tensor_of_its_destination(members):
    def work(rank):
        array = np.full(1000, rank + 1.0)
        collective.reduce(array, dst_rank=1)
        return set(array)

    assert in_each(members, work) == [{1}, {6}, {3}]


def test_a_stored_array_can_be_broadcast_but_not_written(members):
    stored = [shoal.put(np.arange(100_000))]

    def work(rank):
        array = shoal.get(stored[0]) if rank == 2 else np.zeros(100_000, int)
        collective.broadcast(array, src_rank=2)
        with pytest.raises(ValueError, match="read-only"):
            collective.allreduce(shoal.get(stored[0]))
        return array[-1]

    assert in_each(members, work) == [99_999] * 3


def test_gathering_and_scattering(members):
    def work(rank):
        gathered, own = [np.zeros(1) for _ in range(3)], np.zeros(1)
        collective.allgather(gathered, np.array([rank + 1.0]))
        collective.reducescatter(own, gathered)
        collective.barrier()
        return np.concatenate([*gathered, own]).tolist()

    assert in_each(members, work) == [[1, 2, 3, 3], [1, 2, 3, 6], [1, 2, 3, 9]]


def test_two_members_exchange_without_the_third(members):
    def work(rank):
        tensor = torch.tensor([rank + 5])
        collective.send(tensor, 1) if rank == 0 else collective.recv(tensor, 0)
        return tensor.item()

    assert in_each(members[:2], work) == [5, 5]


def total_in(name, rank):
    array = np.array([10 + rank])
    collective.allreduce(array, name)
    return array.item()


def test_a_name_is_used_again_and_again_by_different_members(members):
    def work(rank):
        collective.init_collective_group(2, rank, "gloo", "pair")
        total = total_in("pair", rank)
        collective.destroy_collective_group("pair")
        return total, collective.is_group_initialized("pair")

    for first in [0, 1, 2] * 3:
        assert in_each([members[first], members[first - 1]], work) == [(21, False)] * 2


def test_a_group_declared_from_outside_forms_at_its_first_operation(members):
    collective.create_collective_group(members[:2], 2, [1, 0], "gloo", "declared")
    assert in_each(members, lambda _: collective.get_rank("declared")) == [1, 0, -1]
    assert in_each(members[:2], lambda rank: total_in("declared", rank)) == [21, 21]
    with pytest.raises(RuntimeError, match="in no collective group 'declared'"):
        shoal.get(members[2].run.remote(total_in, "declared", 2))


def test_a_member_names_the_ranks_that_never_came(members):
    with pytest.raises(TimeoutError, match=r"ranks \[0, 2\] have not joined"):
        collective.init_collective_group(3, 1, "gloo", "lonely", gloo_timeout=200)
    assert not collective.is_group_initialized("lonely")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: collective.init_collective_group(2, 2, "gloo", "new"), "has no rank 2"),
        (lambda: collective.init_collective_group(2, 0, "mpi", "new"), "no backend 'mpi'"),
        (lambda: collective.init_collective_group(2, 0, "gloo"), "already"),
        (lambda: collective.create_collective_group([], 2, [0, 1]), "0 actors"),
        (lambda: collective.send(np.ones(1), 0), "both ends"),
        (lambda: collective.broadcast(np.ones(1), 3), "has no rank 3"),
        (lambda: collective.allgather([np.ones(1)], np.ones(1)), "each of 3 ranks"),
        (lambda: collective.allreduce([1, 2]), "not list"),
        (lambda: collective.allreduce(np.ones(4)[::-1]), "reversed view"),
    ],
)
def test_a_mistake_is_named_at_once(members, call, message):
    with pytest.raises(shoal.exceptions.RayTaskError, match=message):
        shoal.get(members[0].run.remote(call))


def test_a_member_s_death_fails_the_others_operation(members):
    shoal.kill(members[2])
    with pytest.raises(RuntimeError, match="gloo"):
        shoal.get(members[0].run.remote(lambda: collective.recv(np.zeros(1), 2)))
