"""The alias in the Pythons that a program starts, and what installers make of it."""

import sys

import pytest

from aliased import install_other_ray, output_of, run_python
from archives import build_wheel, write_files
from shoal.compat.alias import STARTUP_FOLDER
from shoal.compat.folder import write_folder
from shoal.model.version import RAY_VERSION

CHILDREN = """
import multiprocessing, subprocess, sys

def version():
    import ray
    return ray.__version__

def ask():
    source = "import children; print(children.version(), end='')"
    found = [subprocess.check_output([sys.executable, "-c", source], text=True)]
    for method in "spawn", "forkserver":
        with multiprocessing.get_context(method).Pool(1) as pool:
            found.append(pool.apply(version))
    return found
"""


def test_the_children_of_a_driver_and_of_its_workers_get_the_alias(tmp_path):
    folder = write_files(install_other_ray(tmp_path), {"children.py": CHILDREN})
    source = f"""
        import children, shoal.cluster_utils, shoal.compat
        cluster = shoal.cluster_utils.Cluster()
        cluster.add_node()  # it inherits nothing of the alias
        shoal.compat.install_alias()
        shoal.init(cluster.address)
        ask = shoal.remote(children.ask)
        own_path = {{"env_vars": {{"PYTHONPATH": {str(folder)!r}}}}}
        refs = [ask.remote(), ask.options(runtime_env=own_path).remote()]
        print(*children.ask(), *sum(shoal.get(refs), []), sep="\\n")
        shoal.shutdown()
        cluster.shutdown()
    """
    assert output_of(source, folder) == [RAY_VERSION] * 9


def test_another_sitecustomize_still_runs_once(tmp_path):
    write_folder(tmp_path / "alias")
    write_files(tmp_path / "own", {"sitecustomize.py": "print('ran')\nOWNER = 'the user'"})
    source = "import sitecustomize; print(sitecustomize.OWNER)"
    path = f"{STARTUP_FOLDER}:{tmp_path}/alias:{tmp_path}/own"
    assert output_of(source, path) == ["ran", "the user"]


def test_ray_s_version_is_known_without_a_folder_or_the_wheel():
    assert output_of("""
        import sys, importlib.metadata, shoal.compat
        shoal.compat.install_alias()
        sys.path[:] = [each for each in sys.path if not each.endswith("site-packages")]
        print(importlib.metadata.version("ray"))
    """) == [RAY_VERSION]


def test_pip_does_not_take_the_alias_for_ray_s_wheel(tmp_path):
    write_folder(tmp_path / "alias")
    done = run_python("-m", "pip", "list", "--verbose", first_on_path=tmp_path / "alias")
    assert done.returncode == 0, done.stderr
    assert str(tmp_path / "alias") not in done.stdout


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Ray's wheel needs Python 3.11")
@pytest.mark.parametrize(
    ("asked", "installed"), [("ray[serve]", RAY_VERSION), ("ray[serve]==9.0", "9.0")]
)
def test_an_environment_gets_the_supported_ray_unless_it_names_one(
    aliased, tmp_path, monkeypatch, asked, installed
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # where the node keeps environments
    wheels = [build_wheel(tmp_path, "ray", version) for version in (RAY_VERSION, "9.0")]
    links = "".join(f'<a href="{each.as_uri()}">{each.name}</a>' for each in wheels)
    index = write_files(tmp_path / "index", {"ray/index.html": links})
    options = ["--isolated", "--ignore-installed", "--index-url", index.as_uri()]
    assert aliased(f"""
        import glob, sys, ray
        pip = {{"packages": [{asked!r}], "pip_install_options": {options}}}
        ray.init("local", num_cpus=1, include_dashboard=False, runtime_env={{"pip": pip}})
        find = ray.remote(lambda: glob.glob(f"{{sys.prefix}}/lib/*/site-packages/ray-*"))
        print(*(path.rpartition("/")[2] for path in ray.get(find.remote())))
    """) == [f"ray-{installed}.dist-info"]
