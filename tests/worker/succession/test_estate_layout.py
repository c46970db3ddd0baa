"""An estate is a pickle that may pass between two releases, so its classes are wire format.

After changing one, raise `WIRE_VERSION` if it has not been raised since the last release. Then run
`python tests/worker/succession/test_estate_layout.py`, which rewrites estate_layout.json.
"""

import ast
import importlib
import inspect
import json
import pkgutil
from pathlib import Path
from textwrap import dedent

from shoal.wire.handshake import WIRE_VERSION
from shoal.worker import ownership
from shoal.worker.succession import estate

PINNED = Path(__file__).with_name("estate_layout.json")
# Messages are in estates too, and have that rule already.
MODULES = [
    *(each.name for each in pkgutil.iter_modules(ownership.__path__, f"{ownership.__name__}.")),
    *(f"shoal.model.{name}" for name in ("delays", "resources", "settings", "specs", "values")),
    "shoal.store.shipping",
    "shoal.wire.head_client",
    "shoal.wire.peers",
    "shoal.worker.item_stream",
]


def layout_of(cls):
    """Its attributes, and the methods that it uses as callbacks, which are pickled by name."""
    nodes = list(ast.walk(ast.parse(dedent(inspect.getsource(cls)))))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    names = {
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self"
        if isinstance(node.ctx, ast.Store)
        or (node not in called and inspect.isfunction(getattr(cls, node.attr, None)))
    }
    in_order = getattr(cls, "__struct_fields__", getattr(cls, "_fields", ()))
    return " ".join([*in_order, *sorted(names.difference(in_order))])


def current():
    layouts = {
        f"{name}.{cls.__name__}": layout_of(cls)
        for name in MODULES
        for cls in vars(importlib.import_module(name)).values()
        if inspect.isclass(cls) and cls.__module__ == name
    }
    return {"WIRE_VERSION": WIRE_VERSION, **{key: each for key, each in layouts.items() if each}}


def test_the_classes_of_an_estate_change_only_with_the_wire_version():
    assert current() == json.loads(PINNED.read_text()), __doc__


def test_a_layout_has_attributes_and_callbacks():
    class Example:
        def start(self, host):
            self.count = self.helper()
            host.call_soon(self.callback)

        def helper(self): ...

        def callback(self): ...

    assert layout_of(Example) == "callback count"


def test_every_class_that_gets_into_an_estate_is_pinned(monkeypatch):
    from simulator.faults import AMBUSHES, CLIMATES
    from simulator.run import climate_of, run_seed

    def spy(packer, cls, kind_of=estate._Packer._kind_of):
        if (kind := kind_of(packer, cls)) is None and cls.__module__.startswith("shoal."):
            modules.add(cls.__module__)
        return kind

    modules = set()
    monkeypatch.setattr(estate._Packer, "_kind_of", spy)
    for seed in range(len(CLIMATES)):
        if climate_of(seed) in AMBUSHES:
            run_seed(seed)
    assert "shoal.worker.ownership.owner" in modules
    assert [each for each in modules - set(MODULES) if ".messages." not in each] == []


if __name__ == "__main__":
    PINNED.write_text(json.dumps(current(), indent=1, sort_keys=True) + "\n")
