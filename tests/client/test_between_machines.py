"""A client, a head and workers in network namespaces of their own, where all is encrypted."""

import signal
import subprocess
import sys

import psutil
import pytest

from namespaces import Network, can_make_namespaces
from replaceable_head import signal_all
from shoal.wire.tokens import new_token
from steering import PATIENCE_S

pytestmark = pytest.mark.skipif(not can_make_namespaces(), reason="it needs network namespaces")

CLIENT = """
import os, sys, shoal
shoal.init(sys.argv[1])

@shoal.remote(num_cpus=1, movable=True)
class Counter:
    calls = 0
    def count(self):
        self.calls += 1
        return self.calls

counter, data = Counter.remote(), os.urandom(30 * 2**20)
ref = shoal.put(data)
while True:
    assert shoal.get(ref) == data == shoal.get(shoal.put(data))
    print(shoal.get(counter.count.remote()), flush=True)
    input()
"""
ADDRESS_OF_THE_HEAD = "link set eth0 address 02:00:00:00:00:01"


def test_a_client_outlives_a_head_that_vanishes_without_a_word_and_then_its_worker(tmp_path):
    env = {"SHOAL_TOKEN": new_token()}

    def start_head(machine):
        flags = "--head", "--num-cpus=0", f"--journal-dir={tmp_path}", f"--node-ip-address={ip}"
        return machine.start_node(*flags, env=env)

    def start_worker():
        return network.add_machine().start_node("--num-cpus=1", f"--address={ip}:6379", env=env)

    def next_count():
        print(file=client.stdin, flush=True)
        return client.stdout.readline()

    with Network() as network:
        old, new = network.add_machine(), network.add_machine()
        old.configure(ADDRESS_OF_THE_HEAD)
        ip, pipe = old.ip, subprocess.PIPE
        head, worker = psutil.Process(start_head(old).pid), start_worker()
        command = sys.executable, "-c", CLIENT, f"shoal://{ip}:10001"
        client = network.add_machine().start(*command, env=env, stdin=pipe, stdout=pipe)
        assert client.stdout.readline() == "1\n"
        old.configure("link set eth0 down")
        signal_all([head, *head.children(recursive=True)], signal.SIGKILL)
        new.configure(ADDRESS_OF_THE_HEAD, f"address add {ip}/24 dev eth0")
        start_head(new)
        assert next_count() == "2\n"
        start_worker()
        worker.terminate()
        assert worker.wait(PATIENCE_S) == 0
        assert next_count() == "3\n"
