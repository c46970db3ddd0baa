"""Calls that a process makes as it ends, to an actor that lives on."""

import pytest

import shoal
from programs import run_script
from shoal.cluster_utils import Cluster
from steering import eventually

PROGRAM = """
    import sys, time, shoal

    shoal.init(sys.argv[1], namespace="last")
    book = shoal.get_actor("book")
    book.write.remote({})
"""


@shoal.remote(name="book", num_cpus=0)
class Book:
    def __init__(self):
        self.lines = []

    def write(self, line):
        self.lines.append(line)

    def read(self):
        return self.lines


@pytest.fixture(scope="module")
def addresses():
    nodes = Cluster()
    head = nodes.add_node(num_cpus=1, client_port=0)
    shoal.init(nodes.address, namespace="last")
    client = f"shoal://{head.started.client_address}"
    yield {"driver": nodes.address, "client": client, "token": head.started.token}
    shoal.shutdown()
    nodes.shutdown()


@pytest.fixture
def book(addresses):
    book = Book.remote()
    shoal.get(book.read.remote())
    yield book
    shoal.kill(book)


@pytest.mark.parametrize("kind", ["driver", "client"])
def test_a_call_on_a_program_s_last_line_runs(addresses, book, tmp_path, kind):
    _, errors = run_script(tmp_path, PROGRAM.format("'done'"), addresses[kind])
    eventually(lambda: shoal.get(book.read.remote()) == ["done"])
    assert "will not run" not in errors


def test_a_call_from_an_actor_s_shutdown_hook_runs(book):
    @shoal.remote
    class Clerk:
        def __ray_shutdown__(self):
            shoal.get_actor("book").write.remote("goodbye")

    shoal.get(Clerk.remote().__ray_ready__.remote())
    eventually(lambda: shoal.get(book.read.remote()) == ["goodbye"])


def test_a_call_that_cannot_be_sent_in_time_is_named(addresses, book, tmp_path):
    program = PROGRAM.format("shoal.remote(lambda: time.sleep(1000)).remote()")
    _, errors = run_script(tmp_path, program, addresses["driver"])
    assert "1 of its calls, such as Book.write, have not reached" in errors


@pytest.mark.parametrize(("last_line", "warned"), [("book.write.remote(1)", True), ("", False)])
def test_a_client_that_ends_cut_off_says_so_if_calls_are_queued(
    addresses, book, tmp_path, last_line, warned
):
    program = f"""
        import os, sys, shoal, tcp_proxy

        os.environ["SHOAL_TOKEN"] = sys.argv[2]
        proxy = tcp_proxy.Proxy(sys.argv[1].removeprefix("shoal://"))
        shoal.init("shoal://" + proxy.address, namespace="last")
        book = shoal.get_actor("book")
        shoal.get(book.read.remote())
        shoal.nodes()
        proxy.refusing = True
        proxy.cut()
        {last_line}
    """
    _, errors = run_script(tmp_path, program, addresses["client"], addresses["token"])
    assert ("1 of its calls may not have reached" in errors) == ("lost touch" in errors) == warned
