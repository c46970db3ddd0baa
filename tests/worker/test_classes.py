import abc
import dataclasses
import enum
import typing

import pytest

import shoal

pytestmark = pytest.mark.usefixtures("local")


@shoal.remote
def call(function, *args):
    return function(*args)


def test_instances_of_classes_with_slots_come_back_from_a_worker():
    @dataclasses.dataclass(slots=True)
    class Point:
        x: int

    class Private(Point):
        __slots__ = ("__secret",)

    class Colour(enum.Enum):
        __slots__ = ()
        RED = 1

    class Pair(typing.NamedTuple):
        x: int

    class Bare(abc.ABC):  # noqa: B024
        __slots__ = ()

    @dataclasses.dataclass
    class Weak(Bare):
        __slots__ = ("x", "__weakref__")
        x: int

    def make():
        return Point(1), Private(2), Colour.RED, Pair(3), Weak(4)

    assert shoal.get(call.remote(make)) == make()


def test_a_change_to_a_class_reaches_workers_and_is_not_undone_by_their_results():
    class Settings:
        level = 1

    @shoal.remote
    class Reader:
        def read(self, settings):
            return settings.level

    reader, echoed = Reader.remote(), call.remote(Settings)
    assert shoal.get(reader.read.remote(Settings())) == 1
    Settings.level = 2
    assert shoal.get(echoed).level == Settings.level == 2
    assert shoal.get(reader.read.remote(Settings())) == 2
