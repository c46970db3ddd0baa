"""Holding up and watching other processes, through files and not through Shoal."""

import os
import time
from pathlib import Path

PATIENCE_S = 60


def eventually(condition, timeout_s=PATIENCE_S):
    """The first true result of `condition()`."""
    give_up_at = time.monotonic() + timeout_s
    while time.monotonic() < give_up_at:
        if result := condition():
            return result
        time.sleep(0.005)
    code = getattr(condition, "__code__", None)
    where = f"{code.co_filename}:{code.co_firstlineno}" if code else condition
    raise AssertionError(f"{where} was not true within {timeout_s} s")


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def head_process(node):
    import psutil

    children = psutil.Process(node.pid).children()
    return next((p for p in children if is_alive(p.pid) and p.name() == "shoal-head"), None)


class Gate:
    def __init__(self, path):
        self._path = path

    def open(self):
        self._path.touch()

    def wait(self):
        eventually(self._path.exists, 2 * PATIENCE_S)


class Log:
    def __init__(self, path):
        self._path = path
        path.touch()

    def add(self, line=""):
        fd = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        os.write(fd, f"{line}\n".encode())
        os.close(fd)

    def lines(self):
        return self._path.read_text().splitlines()

    def wait_for(self, count):
        eventually(lambda: len(self.lines()) >= count)
        return self.lines()
