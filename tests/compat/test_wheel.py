"""Where Ray's libraries cannot be loaded. `tests/libraries` has the cases where they can."""

import textwrap

import pytest

from aliased import output_of
from shoal.compat.folder import write_folder

TRY = """
import importlib, ray
try:
    importlib.import_module({name!r})
except ImportError as error:
    print(error)
"""


@pytest.fixture
def with_ray(tmp_path):
    """Runs source code beside a Ray of some release, whose only files are those given."""

    def run(release, source, **files):
        write_folder(tmp_path / "alias")
        for name, text in {"_version": f"version = {release!r}", **files}.items():
            path = tmp_path / f"site/ray/{name.replace('_in_', '/')}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        on_path = f"{tmp_path / 'alias'}:{tmp_path / 'site'}"
        return output_of(textwrap.dedent(source), first_on_path=on_path)

    return run


@pytest.mark.parametrize("extra", ["tune", "train", "serve"])
def test_without_the_wheel_a_library_says_what_to_install(without_wheel, extra):
    [line] = without_wheel(TRY.format(name=f"ray.{extra}"))
    assert "is not installed" in line
    assert f'pip install ".[{extra}]"' in line


def test_without_the_wheel_data_says_what_to_install_when_it_is_used(without_wheel):
    [line] = without_wheel("""
        import ray.data
        try:
            ray.data.range(3)
        except NotImplementedError as error:
            print(error)
    """)
    assert 'pip install ".[data]"' in line


@pytest.mark.parametrize("release", ["2.60.1", "2.610.0", "3.0.0.dev0"])
def test_another_release_is_refused_and_the_core_still_works(with_ray, release):
    line, core = with_ray(release, TRY.format(name="ray.tune") + "print(ray.get.__module__)")
    assert f"Ray {release} is installed in " in line
    assert "Shoal supports Ray 2.61" in line
    assert core == "shoal.api"


def test_a_library_names_the_packages_that_it_lacks(with_ray):
    hide = "import sys; sys.modules['gymnasium'] = None"
    [line] = with_ray("2.61.3", hide + TRY.format(name="ray.rllib.algorithms"))
    assert "gymnasium" in line
    assert 'pip install ".[rllib]"' in line


def test_the_actor_manager_is_shoal_s_where_rllib_cannot_be_loaded(without_wheel, with_ray):
    source = """
        import sys; sys.modules["gymnasium"] = None
        from ray.rllib.utils.actor_manager import FaultTolerantActorManager as Manager
        print(Manager.__module__)
    """
    expected = ["shoal.util.actor_manager.roster"]
    assert without_wheel(source) == with_ray("2.61.0", source) == expected


def test_only_what_is_listed_comes_from_the_wheel(with_ray):
    source = TRY.format(name="ray._private.node") + "from ray.util.timer import mark; print(mark)"
    files = {"_private_in_node": "print('loaded')", "util_in_timer": "mark = 'from the wheel'"}
    refusal, mark = with_ray("2.61.0", source, **files)
    assert refusal.startswith("Shoal has no ray._private.node.")
    assert mark == "from the wheel"
