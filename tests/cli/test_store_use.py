"""`shoal memory --by-line` leads from a full store to the code that filled it."""

import os
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

import shoal
from commands import run, run_json
from programs import start_script
from shoal.worker.call_sites import CallSites
from steering import eventually

MIB = 2**20
LEAK = """
    import sys, numpy as np, shoal

    @shoal.remote
    def load(step):
        return np.zeros(2**20, "u1")

    shoal.init(sys.argv[1])
    model = shoal.put(np.zeros(2**21, "u1"))
    history = []
    for step in range(40):
        batch = load.remote(step)
        history.append(batch)
    shoal.wait(history, num_returns=40)
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def empty_store(local):
    eventually(lambda: not shares())


def shares():
    return run_json("memory", "--by-line")["shares"]


def summary():
    return [(s["variable"] and s["variable"]["name"], s["made_by"], s["objects"]) for s in shares()]


def block():
    return np.zeros(MIB, "u1")


@pytest.mark.parametrize("asked_beforehand", [False, True])
def test_the_manual_s_one_command_finds_a_leaked_list(tmp_path, asked_beforehand):
    manual = (Path(__file__).parents[2] / "docs/time-and-memory.md").read_text()
    command = next(line for line in manual.splitlines() if line.startswith("$ shoal memory"))
    env = {**os.environ, "SHOAL_record_ref_creation_sites": str(int(asked_beforehand))}
    address = shoal.get_runtime_context().gcs_address
    with start_script(tmp_path, LEAK, address, env=env, stdin=subprocess.PIPE) as program:
        assert program.stdout.readline(), program.stderr.read()
        text = run(*command.split()[2:])
        sites = {row["call_site"] for row in run_json("list", "objects")}
    largest = text.partition("2.0 MiB in 1 object from put")[0]
    assert "40.0 MiB in 40 objects from task load" in largest
    assert f"Kept by `history` (list), a global of {tmp_path}/script_0.py, in the driver" in largest
    assert "history.append(batch)" in largest
    assert ("batch = load.remote(step)" in largest) == asked_beforehand
    assert ("model = shoal.put(" in text) and "Kept by `model`" in text
    assert ("SHOAL_record_ref_creation_sites=1" in text) != asked_beforehand
    assert (f"put at {tmp_path}/script_0.py:9" in sites) == asked_beforehand


def test_an_actor_s_attribute_is_named_for_what_it_has_borrowed():
    class Cache:
        def __init__(self):
            self.by_key = {}

        def __len__(self):
            os._exit(1)

    @shoal.remote
    class Keeper:
        def __init__(self):
            self.cache = Cache()

        def keep(self, key, refs):
            self.cache.by_key[key] = refs

    keeper = Keeper.remote()
    shoal.get([keeper.keep.remote(key, [shoal.put(block())]) for key in range(3)])
    (share,) = shares()
    assert (share["process"], share["objects"], share["made_by"]) == ("actor Keeper", 3, "put")
    assert share["variable"]["name"] == "self.cache.by_key"
    assert share["variable"]["changed_at"][0]["code"] == "self.cache.by_key[key] = refs"


def test_arrays_that_outlive_their_references_and_references_inside_values_are_found():
    arrays = [shoal.get(shoal.put(block()))[1:] for _ in range(3)]
    outer = shoal.put([shoal.put(block()), shoal.put(block())])
    eventually(lambda: summary() == [("arrays", "get", 3), ("outer", "put", 2)])
    del arrays, outer


def test_what_no_variable_keeps_has_its_reason():
    waiting = shoal.remote(len).options(resources={"none": 1}).remote(shoal.put(block()))
    assert [share["kept_by"] for share in shares()] == [
        "unfinished tasks that take them as arguments"
    ]
    shoal.cancel(waiting)


def test_looking_keeps_no_local_alive_and_changes_none():
    def program():  # pytest's assertions would call `locals`
        kept, other = [shoal.put(block())], "the same"
        is_alive, seen = weakref.ref(kept[0]), summary()
        del kept
        return seen, eventually(lambda: is_alive() is None, 10), other

    assert program() == ([("kept", "put", 1)], True, "the same")


def test_looking_takes_no_local_from_a_frame_that_a_profiler_has_in_hand():
    seen = []

    def hook(_frame, _event, _argument):
        sys.setprofile(None)
        seen.extend(summary())

    def program():
        kept = [shoal.put(block())]
        sys.setprofile(hook)
        return abs(0) + len(kept)

    assert (program(), seen) == (1, [("kept", "put", 1)])


def test_the_lines_of_objects_that_have_gone_are_forgotten():
    first, *others = (number.to_bytes(8, "big") + bytes(26) for number in range(5000))
    sites = CallSites(threading.RLock(), {first: None})
    for each in (first, *others):
        sites.note(each)
    assert sites.of(first)[0] == __file__
    assert sum(sites.of(each) is not None for each in others) <= 1024
