"""No modules import each other in a circle, and the check would see it if they did."""

import runpy
import sys
from pathlib import Path

import pytest

CHECK = runpy.run_path(Path(__file__).parents[1] / "tools/import_circles.py")
FOR_TYPES = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import planted.a"


@pytest.fixture
def problems(tmp_path, monkeypatch):
    def plant(sources, allowed=()):
        for name, source in {"__init__": "", "a": "import planted.b", **sources}.items():
            path = tmp_path / "planted" / f"{name}.py"
            path.parent.mkdir(exist_ok=True)
            path.write_text(f"{source}\n")
        monkeypatch.syspath_prepend(tmp_path)
        assert "planted" not in sys.modules
        return "\n".join(CHECK["problems"](("planted",), set(allowed)))

    return plant


def test_the_source_has_no_circle():
    assert CHECK["problems"](CHECK["PACKAGES"], CHECK["FOR_TYPES"]) == []


@pytest.mark.parametrize(
    "sources",
    [
        {"b": "import planted.a"},
        {"b": "def later():\n    from planted import a"},
        {"b": "from . import c", "c": "def later():\n    from .a import thing"},
        {"b": "import planted.c.d", "c/__init__": "import planted.a", "c/d": ""},
    ],
    ids=["at the top", "in a function", "through a third", "through a package"],
)
def test_a_planted_circle_is_found_even_if_it_is_listed(problems, sources):
    found = problems(sources, [("planted.b", "planted.a")])
    assert "import each other: " in found and "planted.a -> planted.b" in found


def test_a_circle_for_types_must_be_listed(problems):
    assert "for types" in problems({"b": FOR_TYPES})
    assert not problems({"b": FOR_TYPES}, [("planted.b", "planted.a")])


def test_the_list_holds_nothing_that_is_not_needed(problems):
    assert "Take it out" in problems({"b": ""}, [("planted.b", "planted.a")])
