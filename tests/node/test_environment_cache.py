import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from shoal.node.environment_cache import Cache, Deadline


def fill(folder):
    Path(folder, "file").write_bytes(bytes(100))


def use(cache, identity, build=fill):
    hold = cache.hold(identity, build, Deadline(60))
    hold.lock.close()
    return hold.folder


def test_those_who_share_a_folder_build_an_entry_once(tmp_path, gate, log):
    def build(folder):
        log.add()
        gate.wait()
        fill(folder)

    with ThreadPoolExecutor(4) as pool:
        folders = [pool.submit(use, Cache(tmp_path), "a", build) for _ in range(4)]
        log.wait_for(1)
        with pytest.raises(TimeoutError):
            Cache(tmp_path).hold("a", build, Deadline(0.05))
        gate.open()
    assert {tuple(os.listdir(each.result())) for each in folders} == {("file",)}
    assert len(log.lines()) == 1


def test_what_a_killed_builder_left_is_not_used(tmp_path):
    program = (
        "import os, sys; from shoal.node.environment_cache import *; Cache(sys.argv[1]).hold("
        "'a', lambda folder: [os.mkdir(folder + '/half'), os.kill(os.getpid(), 9)], Deadline(-1))"
    )
    assert subprocess.run([sys.executable, "-c", program, tmp_path]).returncode == -signal.SIGKILL
    assert os.listdir(use(Cache(tmp_path), "a")) == ["file"]


@pytest.mark.parametrize("bound", [{"max_bytes": 300}, {"max_entries": 3}])
def test_the_oldest_entry_that_no_one_holds_makes_way(tmp_path, bound):
    cache = Cache(tmp_path, **bound)
    held = cache.hold("held", fill, Deadline(-1))
    folders = [held.folder, use(cache, "old"), use(cache, "recent")]
    for age, folder in enumerate(folders):
        os.utime(f"{folder}.lock", (age, age))
    folders.append(use(cache, "new"))
    assert [os.path.exists(each) for each in folders] == [True, False, True, True]
    held.lock.close()
