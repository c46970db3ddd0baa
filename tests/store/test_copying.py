import _thread
import os
import threading

import pytest

from shoal.model.settings import MIB
from shoal.store.copying import in_parts
from steering import PATIENCE_S


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))


def no_thread(*_):
    raise RuntimeError("can't start new thread")


@pytest.mark.parametrize("start_thread", [_thread.start_new_thread, no_thread])
@pytest.mark.parametrize("size_bytes", [1, 16 * MIB - 1, 16 * MIB, 25 * MIB + 1, 2**40 + 3])
def test_every_byte_is_copied_once(monkeypatch, size_bytes, start_thread):
    monkeypatch.setattr(_thread, "start_new_thread", start_thread)
    parts, end = [], 0
    in_parts(size_bytes, lambda *part: parts.append(part))
    for start, count in sorted(parts):
        assert start == end
        end += count
    assert end == size_bytes and (len(parts) > 1) == (size_bytes >= 16 * MIB)


def test_no_thread_copies_on_after_an_interrupt():
    has_begun, is_interrupted, ended = threading.Event(), threading.Event(), []

    def copy(start, _count):
        if not start:
            assert has_begun.wait(PATIENCE_S)
            is_interrupted.set()
            raise KeyboardInterrupt
        has_begun.set()
        is_interrupted.wait(PATIENCE_S)
        threading.Event().wait(0.05)
        ended.append(start)

    with pytest.raises(KeyboardInterrupt):
        in_parts(16 * MIB, copy)
    assert ended == [8 * MIB]
