"""A cluster whose head can be replaced as a pod is: same address, same journal, a new node."""

import signal
import socket
from contextlib import suppress

import psutil

from steering import eventually, is_alive


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as trial:
        return trial.getsockname()[1]


def processes_named(node, name):
    found = []
    with suppress(psutil.NoSuchProcess):
        for process in psutil.Process(node.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if process.name() == name and is_alive(process.pid):
                    found.append(process)
    return found


def family_of(node):
    root = psutil.Process(node.pid)
    return [root, *root.children(recursive=True)]


def signal_all(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class ReplaceableHead:
    def __init__(self, cluster, folder, **options):
        self._cluster = cluster
        self._options = {"num_cpus": 0, "journal_dir": str(folder / "journal"), **options}
        self._options |= {"port": _free_port(), "client_port": _free_port()}
        self.node = cluster.add_node(**self._options)
        self._options["token"] = self.node.started.token
        self.address = f"shoal://{self.node.started.client_address}"

    def kill(self):
        signal_all(family := family_of(self.node), signal.SIGKILL)
        self._cluster.remove_node(self.node, allow_graceful=False)
        eventually(lambda: not any(is_alive(each.pid) for each in family))

    def drain(self):
        self.node._process.stop(signal.SIGTERM, timeout_s=60)
        self._cluster.remove_node(self.node)

    def start(self):
        self.node = self._cluster.add_node(**self._options)
