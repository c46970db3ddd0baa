"""The last lines of the logs of a node that has gone."""

import os
import random
import signal
import sys
import time
from unittest.mock import Mock

import shoal
from commands import run, run_json
from shoal.head.last_logs import LastLogs
from shoal.node import log_files
from shoal.wire.kept_logs import CUT_NOTE, FILE_BYTES, LogEnds, read_kept
from shoal.wire.messages.logs import LogNews
from shoal.wire.reports import LogRequest
from steering import eventually, head_process


@shoal.remote(num_cpus=0, resources={"far": 1})
class Talker:
    def say(self, text, to_stderr=False):
        print(text, file=sys.stderr if to_stderr else sys.stdout, flush=True)


def test_they_outlast_a_drain_a_kill_and_the_head(cluster):
    head = cluster.add_node(num_cpus=1)
    shoal.init(cluster.address, log_to_driver=False)

    def is_dead(name):
        return run_json("get", "node", name)["state"] == "DEAD"

    def restart_head():
        (old := head_process(head)).kill()
        eventually(lambda: head_process(head) not in (None, old))

    drained = cluster.add_node(resources={"far": 1}, node_name="drained", drain_timeout_s=0.1)
    first = Talker.options(name="first").remote()
    shoal.get(first.say.remote("\n".join(map(str, range(100_000)))))
    shoal.get(call := first.say.remote("goodbye", True))
    os.kill(drained.pid, signal.SIGTERM)
    eventually(lambda: is_dead("drained"))

    killed = cluster.add_node(resources={"far": 1}, node_name="killed")
    second = Talker.options(name="second").remote()
    shoal.get(second.say.remote("before the head's restart"))
    restart_head()
    eventually(lambda: run_json("list", "workers", "-f", "node_id=killed"))  # it has joined again
    time.sleep(1)  # twice the longest that a line waits: nothing shows that the head has it
    cluster.remove_node(killed, allow_graceful=False)
    eventually(lambda: is_dead("killed"))

    assert run("logs", "second") == "before the head's restart\n"
    assert run("logs", "task", call.hex(), "--err") == "goodbye\n"
    assert run("logs", "first", "--tail", "2") == "99998\n99999\n"
    note, *numbers = run("logs", "first", "--tail", "-1").splitlines(keepends=True)
    assert note == CUT_NOTE.decode() and FILE_BYTES - 10 < len("".join(numbers)) <= FILE_BYTES
    assert list(map(int, numbers)) == list(range(100_000 - len(numbers), 100_000))
    assert run("logs", "worker-*.err", "--node", "drained") == "goodbye\n"


def test_the_ends_are_bounded_and_true():
    rng, ends, files = random.Random(19), LogEnds(), {}
    for _ in range(3000):
        name, data = f"log-{rng.randrange(60)}", rng.randbytes(rng.choice([1, 100, 30_000]))
        whole = files.setdefault(name, bytearray())
        if rng.random() < 0.9:  # else it is lost on the way
            ends.add(name, len(whole), data)
            ends.trim(100_000)
            assert ends.files[name][1].endswith(data[-2000:])
        whole += data
        assert sum(len(kept) for _, kept in ends.files.values()) <= ends.size_bytes <= 100_000
    assert all(files[n][at : at + len(kept)] == kept for n, (at, kept) in ends.files.items())


def test_nodes_that_have_gone_quiet_make_room_for_later_ones():
    logs = LastLogs(Mock(load=lambda *_: {}), Mock())
    news = LogNews([(f"log-{number}", 0, bytes(FILE_BYTES)) for number in range(32)], [])
    for node in range(320):
        logs.on_news(Mock(peer=node), news)
    assert sum(ends.size_bytes for ends, _ in logs._living.values()) <= 64 * 2**20


def test_a_whole_log_is_read_as_its_node_would(tmp_path):
    rng = random.Random(19)
    for _ in range(300):
        (tmp_path / "log").write_bytes(data := bytes(rng.choices(b"a\n", k=rng.randrange(8))))
        request = LogRequest("log", rng.randint(0, len(data)), tail=rng.randrange(-1, 5))
        ours, theirs = read_kept((0, data), request), log_files.read(str(tmp_path), request)
        assert (ours.data, ours.offset) == (theirs.data, theirs.offset), (data, request)
