"""A forked child's views stay as they were, and are let go when it ends."""

import os

import numpy as np
import pytest

import shoal
from programs import run_script
from shoal.model.settings import MIB

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


class Child:
    """Looks when it is told to, and says what it has found."""

    def __init__(self, look, prepare=lambda: None):
        (asked, self._ask), (self._answer, answer) = os.pipe(), os.pipe()
        if not (pid := os.fork()):
            try:
                os.close(self._ask)
                prepare()
                os.read(asked, 1)
                os.write(answer, repr(look()).encode())
            finally:
                os._exit(0)
        self.pid = pid
        os.close(asked)
        os.close(answer)

    def finish(self):
        os.write(self._ask, b"?")
        os.close(self._ask)
        with open(self._answer) as answer:
            found = answer.read()
        os.waitpid(self.pid, 0)
        return found


def become_a_daemon():
    if os.fork():
        os._exit(0)
    for fd in os.listdir("/proc/self/fd"):
        if "shoal-arena" in os.path.realpath(f"/proc/self/fd/{fd}"):
            os.close(int(fd))


@pytest.mark.parametrize("prepare", [lambda: None, become_a_daemon])
@pytest.mark.parametrize("parent_exits", [False, True])
def test_a_child_holds_what_its_parent_lets_go_until_it_ends(bench, prepare, parent_exits):
    node = bench.node()
    parent, other = node.client(), node.client()
    views = [parent.get(parent.put(b"a" * MIB))]
    child = Child(lambda: bytes(set(views[0])), prepare)
    views.clear()
    node.store.free_owner(parent.id)
    if parent_exits:
        parent.exit()
    else:
        parent.put(b"")
    for _ in range(3):
        node.store.free([other.put(b"b" * MIB).key])
    assert child.finish() == "b'a'"
    bench.until(lambda: node.stats().used_bytes < MIB)


def test_a_child_holds_nothing_that_went_before_it_or_came_after(bench):
    node = bench.node()
    parent = node.client()
    parent.get(parent.put(bytes(MIB)))
    child = Child(bool)
    parent.get(parent.put(bytes(MIB)))
    bench.until(lambda: node.stats().pinned_bytes == 0)
    child.finish()


def test_a_child_that_starts_another_program_holds_nothing(bench):
    node = bench.node()
    parent = node.client()
    view = parent.get(parent.put(bytes(MIB)))
    child = Child(bool, lambda: os.execlp("sleep", "sleep", "600"))
    try:
        del view
        bench.until(lambda: node.stats().pinned_bytes == 0)
    finally:
        os.kill(child.pid, 9)
        os.waitpid(child.pid, 0)


def test_without_locks_a_child_s_views_last_as_long_as_its_parent(bench, monkeypatch):
    node = bench.node()
    parent = node.client()
    views = [parent.get(parent.put(b"a" * MIB))]
    monkeypatch.setattr("shoal.store.forks.lock_arena", lambda fd: (fd, None))
    child = Child(lambda: bytes(set(views[0])))
    views.clear()
    for _ in range(3):
        node.store.free_owner(parent.id)
        parent.put(b"b" * MIB)
    assert child.finish() == "b'a'"
    parent.exit()
    bench.until(lambda: node.stats().pinned_bytes == 0)


def test_a_child_of_an_actor_keeps_the_argument_of_a_call_that_has_ended(local):
    @shoal.remote
    class Forker:
        def start(self, array):
            views = [array]
            self.child = Child(lambda: np.unique(views[0]).tolist())
            views.clear()

        def finish(self, _other):
            return self.child.finish()

    forker = Forker.remote()
    shoal.get(forker.start.remote(np.full(MIB, 7)))
    nines = [shoal.put(np.full(MIB, 9)) for _ in range(60)]  # more than the store holds
    assert shoal.get(forker.finish.remote(nines[0])) == "[7]"


def test_a_data_loader_s_workers_keep_their_tensors(tmp_path):
    pytest.importorskip("torch")
    source = """
        import shoal, torch
        from torch.utils.data import DataLoader, TensorDataset

        shoal.init("local", num_cpus=1, object_store_memory=2**27, include_dashboard=False)
        rows = TensorDataset(shoal.get(shoal.put(torch.full((64, 2**14), 7))))
        loader = DataLoader(rows, 8, num_workers=1, multiprocessing_context="fork")
        batches = iter(loader)
        rows.tensors = ()
        nines = [shoal.put(torch.full((64, 2**14), 9)) for _ in range(4)]
        print(torch.cat([batch for (batch,) in batches]).unique().tolist())
    """
    assert run_script(tmp_path, source)[0] == "[7]\n"


def test_a_child_keeps_an_array_from_a_channel(local):
    from shoal.experimental.channel import Channel

    channel = Channel(None, [(None, shoal.get_runtime_context().get_node_id())])

    def pass_on(number):
        channel.write(np.full(2**15, number))
        return channel.read()

    views = [pass_on(7)]
    address = views[0].ctypes.data
    child = Child(lambda: np.unique(views[0]).tolist())
    views.clear()
    for _ in range(8):
        pass_on(9)
    assert child.finish() == "[7]"
    assert address in [each.ctypes.data for each in [pass_on(9) for _ in range(8)]]
