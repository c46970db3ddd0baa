import functools
import threading

import pytest

import shoal
from shoal.util import inspect_serializability

LOCK = threading.Lock()


class Holder:
    def __init__(self, **parts):
        vars(self).update(parts, me=self, fine=1)


def closing_over(lock):
    return lambda: lock


def uses_a_global():
    return [LOCK for _ in range(2)]


@pytest.mark.parametrize(
    ("value", "path"),
    [
        (LOCK, ()),
        (closing_over(LOCK), ("lock",)),
        (uses_a_global, ("LOCK",)),
        (lambda guard=LOCK: 1, ("guard",)),
        (shoal.remote(closing_over(LOCK)), ("lock",)),
        (shoal.remote(type("Actor", (), {"guard": LOCK})), ("guard",)),
        (functools.partial(max, key=LOCK), ("key",)),
        (Holder(settings={"guards": [1, LOCK]}), ("settings", "['guards']", "[1]")),
    ],
)
def test_the_part_to_blame_is_found(value, path, capsys):
    can_be_sent, [failure] = inspect_serializability(value)
    assert (can_be_sent, failure.obj, failure.path) == (False, LOCK, path)
    assert " -> ".join(path) in capsys.readouterr().out


def test_the_search_stops_at_its_depth():
    _, [failure] = inspect_serializability(Holder(inner=[[LOCK]]), name="job", depth=1)
    assert (failure.path, failure.obj) == (("job", "inner"), [[LOCK]])


def test_nothing_is_blamed_in_what_can_be_sent():
    assert inspect_serializability(Holder(f=closing_over(1))) == (True, set())
