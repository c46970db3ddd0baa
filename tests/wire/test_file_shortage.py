"""Processes that are out of file descriptors."""

import os
import resource

import psutil
import pytest

import shoal
from programs import run_script, start_script
from steering import PATIENCE_S

_PROGRAM = """
import os, resource, sys, time
import shoal

shoal.init(num_cpus=1)
Actor = shoal.remote(type("Actor", (), {}))
task = shoal.remote(lambda: 1)
slow = lambda: other.__ray_call__.remote(lambda _: time.sleep(0.5))
if sys.argv[1] != "head":
    actor = Actor.remote()
    shoal.get((other := Actor.remote()).__ray_ready__.remote())
if sys.argv[1] == "borrower":
    shoal.get(actor.__ray_ready__.remote())

resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
files = []
try:
    while True:
        files.append(os.dup(1))
except OSError:
    pass
ref = {
    "worker": lambda: task.remote(),
    "actor": lambda: actor.__ray_ready__.remote(),
    "head": lambda: Actor.remote().__ray_ready__.remote(),
    "borrower": lambda: actor.__ray_call__.remote(lambda _, refs: shoal.get(refs), [slow()]),
}[sys.argv[1]]()
try:
    shoal.get(ref)
except OSError as error:
    print(error)
for fd in files:
    os.close(fd)
print("then", shoal.get(ref) is not None)
"""


@pytest.mark.parametrize("peer", ["worker", "actor", "head", "borrower"])
def test_a_driver_says_so_and_goes_on_once_it_has_closed_files(tmp_path, peer):
    output, errors = run_script(tmp_path, _PROGRAM, peer)
    assert "is out of file descriptors (its limit is 200)" in errors
    assert "out of file descriptors" in output and output.endswith("then True\n")


def test_a_driver_that_cannot_map_the_store_does_not_call_it_full(tmp_path):
    source = _PROGRAM.partition("ref = {")[0] + "shoal.put(bytes(10**6))"
    _, errors = start_script(tmp_path, source, "head").communicate(timeout=PATIENCE_S)
    assert "Too many open files" in errors and "ObjectStoreFullError" not in errors


def test_a_driver_raises_its_own_limit(tmp_path):
    source = """
        import resource
        import shoal

        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 900))
        shoal.init(num_cpus=1)
        print(*resource.getrlimit(resource.RLIMIT_NOFILE))
    """
    assert run_script(tmp_path, source)[0] == "900 900\n"


def use_up(pid):
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, 3))


def test_a_worker_that_can_take_no_more_callers_makes_way_for_a_new_one(disconnected):
    shoal.init(num_cpus=1)
    get_pid = shoal.remote(lambda: os.getpid())
    use_up(first := shoal.get(get_pid.remote()))
    caller = shoal.remote(type("Caller", (), {})).remote()
    second = caller.__ray_call__.remote(lambda _: shoal.get(get_pid.remote()))
    assert shoal.get(second, timeout=PATIENCE_S) != first


def test_a_node_that_is_out_of_them_says_so_in_the_error(cluster):
    node = cluster.add_node()
    cluster.connect()
    limit = psutil.Process(node.pid).num_fds() + 3
    resource.prlimit(node.pid, resource.RLIMIT_NOFILE, (limit, limit))
    with pytest.raises(shoal.exceptions.RayError, match="Too many open files"):
        shoal.get(shoal.remote(lambda: 1).remote(), timeout=PATIENCE_S)
