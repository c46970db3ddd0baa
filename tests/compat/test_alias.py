import pytest

from aliased import install_other_ray, output_of, run_python
from shoal.model.version import RAY_VERSION


def test_each_module_under_ray_is_shoal_s_own_and_is_loaded_once(aliased):
    assert aliased("""
        import collections, sys
        import ray.util.queue, ray.cluster_utils, ray.util.multiprocessing.pool
        from ray.util.scheduling_strategies import In
        import shoal

        twins = [name for name in sys.modules if name.startswith("ray.")]
        print(len(twins) > 4, all(sys.modules[n] is sys.modules["shoal" + n[3:]] for n in twins))
        print(ray.util.queue.__name__, ray.util.queue.__spec__.name, In.__module__)
        print(ray.get is shoal.get, ray.ObjectID is shoal.ObjectRef, ray.__version__)
    """) == [
        "True True",
        "shoal.util.queue shoal.util.queue shoal.util.scheduling_strategies",
        f"True True {RAY_VERSION}",
    ]


def test_every_listed_name_resolves_after_a_bare_import(aliased):
    assert aliased("""
        import operator, ray
        from shoal.compat.names import ORIGINS
        from shoal.compat.sources import Library, Own

        libraries = [name for name, (first, *_) in ORIGINS.items() if isinstance(first, Library)]
        for name, (first, *_) in ORIGINS.items():
            if name.startswith(tuple(libraries)):  # these need the wheel
                continue
            if name not in ("ray", "ray.util.placement_group") and isinstance(first, Own):
                assert operator.attrgetter(name[4:])(ray).__name__ == first.module, name
        print(ray._private.worker.__name__)
    """) == ["shoal.compat.private.worker"]


def test_importing_the_placement_group_module_leaves_the_function_in_place(aliased):
    assert aliased("""
        from ray.util.placement_group import PlacementGroup
        from ray.util import placement_group
        print(type(placement_group).__name__)
    """) == ["function"]


def test_importing_ray_loads_nothing_heavy(aliased):
    assert aliased("""
        import sys, ray, ray.util
        print({"msgspec", "cloudpickle", "asyncio", "shoal.api"} & set(sys.modules))
    """) == ["set()"]


@pytest.mark.parametrize(
    ("use", "error", "name"),
    [
        ("import ray.serve.handle", "ModuleNotFoundError", "ray.serve"),
        ("from ray import tune", "ModuleNotFoundError", "ray.tune"),
        ("ray.train", "AttributeError", "ray.train"),
        ("ray.client()", "AttributeError", "ray.client"),
        ("from ray.rllib.algorithms import ppo", "ModuleNotFoundError", "ray.rllib.algorithms"),
        ("import ray.util.spark", "ModuleNotFoundError", "ray.util.spark"),
        ("ray._private.gcs_utils", "AttributeError", "ray._private.gcs_utils"),
        ("ray.data.read_csv('a')", "NotImplementedError", "ray.data.read_csv"),
    ],
)
def test_a_name_that_shoal_lacks_says_so(without_wheel, use, error, name):
    [line] = without_wheel(f"""
        import ray
        try:
            {use}
        except Exception as error:
            print(type(error).__name__, error)
    """)
    assert line.startswith(f"{error} Shoal has no {name}. ")


def test_a_library_can_probe_for_what_is_there(without_wheel):
    assert without_wheel(f"""
        from importlib import metadata, util
        print(metadata.version("ray") == {RAY_VERSION!r})
        print([bool(util.find_spec(n)) for n in ("ray", "ray.tune", "ray.util.queue", "ray")])
    """) == ["True", "[True, False, True, True]"]


def test_ray_data_can_be_imported_from_and_named_in_types(without_wheel):
    assert without_wheel("""
        from ray.data import Dataset, from_pandas_refs
        from ray.data.block import Block

        def takes(data: Dataset | None, block: Block[int]): ...
        print(isinstance([], Dataset))
    """) == ["False"]


def test_workers_get_the_alias_without_any_folder():
    assert output_of("""
        from shoal.compat import install_alias
        install_alias()
        install_alias()
        import ray
        from shoal.cluster_utils import Cluster

        cluster = Cluster()
        node = cluster.add_node()
        ray.init(cluster.address)

        @ray.remote(label_selector={ray._raylet.RAY_NODE_ID_KEY: node.node_id})
        def where():
            worker = ray._private.worker.global_worker
            return worker.node.unique_id, worker.current_node_id.hex()

        print(ray.get(where.remote()) == (node.node_id, node.node_id))
        ray.shutdown()
        cluster.shutdown()
    """) == ["True"]


def test_importing_shoal_leaves_another_ray_alone(tmp_path):
    source = "import shoal.compat, shoal.api, ray; print(ray.__version__)"
    assert output_of(source, install_other_ray(tmp_path)) == ["the other one"]


def test_the_alias_is_refused_once_another_ray_is_imported(tmp_path):
    source = "import ray, shoal.compat; shoal.compat.install_alias()"
    done = run_python("-c", source, first_on_path=install_other_ray(tmp_path))
    assert "`ray` is already imported" in done.stderr


def test_installing_the_alias_too_late_for_the_workers_is_warned_about():
    source = "import shoal.compat; shoal.init(num_cpus=1); shoal.compat.install_alias()"
    assert "before init(), or workers lack it" in run_python("-c", source).stderr


def test_a_probe_for_ray_s_own_tokens_fails_at_the_import(aliased):
    assert aliased("""
        try:
            from ray._private.authentication.http_token_authentication import (
                get_auth_headers_if_auth_enabled,
            )
        except ImportError:
            print("absent")
    """) == ["absent"]
