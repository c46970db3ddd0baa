import abc
import collections
import dataclasses
import enum
import typing

import pytest

import shoal
from shoal.util.multiprocessing import Pool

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


def test_what_an_actor_keeps_on_a_class_lasts_until_the_sender_changes_it():
    class Model:
        weights = None
        seen: typing.ClassVar = collections.defaultdict(list)

    @shoal.remote
    class Server:
        def __init__(self):
            Model.weights = "loaded"

        def serve(self, model):
            model.seen["calls"].append(None)
            return model.weights, len(model.seen["calls"])

    server = Server.remote()
    assert shoal.get(server.serve.remote(Model())) == ("loaded", 1)
    assert shoal.get(server.serve.remote(Model())) == ("loaded", 2)
    Model.weights = "sent"
    assert shoal.get(server.serve.remote(Model())) == ("sent", 3)


def test_a_pool_s_calls_see_what_its_initializer_set_on_a_class():
    class Shared:
        table = None

    with Pool(1, lambda: setattr(Shared, "table", [5, 6])) as pool:
        assert pool.map(lambda index: Shared.table[index], [0, 1], chunksize=1) == [5, 6]


def test_slots_come_back_whatever_the_metaclass():
    class Lenient(type):
        pass

    class Strict(type):
        def __new__(cls, name, bases, namespace):
            assert "__slots__" not in namespace
            return super().__new__(cls, name, bases, {**namespace, "__slots__": ("x",)})

    class Shape(typing.Protocol):
        __slots__ = ()

    class Square(Shape):
        __slots__ = ("x",)

    class Given(metaclass=Lenient):
        __slots__ = ("x",)

    class Made(metaclass=Strict):
        pass

    def make(cls):
        instance = cls()
        instance.x = 1
        return instance

    assert [shoal.get(call.remote(make, cls)).x for cls in (Square, Given, Made)] == [1, 1, 1]


def test_an_enum_s_members_keep_their_attributes():
    class Planet(enum.Enum):
        EARTH = HOME = 6, "blue"
        MARS = 1, "red"

        def __init__(self, mass, colour):
            self.mass, self._colour = mass, colour

    class Access(enum.Flag):
        READ, WRITE, BOTH = 1, 2, 3

    def look(planet):  # the class arrives twice: with the function, and with the argument
        return planet, Planet["HOME"].mass, Planet.MARS._colour, Access.BOTH.name

    assert shoal.get(shoal.remote(look).remote(Planet.HOME)) == (Planet.EARTH, 6, "red", "BOTH")
