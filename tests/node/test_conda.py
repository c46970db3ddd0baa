import os
import shutil
import subprocess
import sys

import pytest

import shoal
from archives import build_wheel, write_files
from shoal.exceptions import RuntimeEnvSetupError
from shoal.runtime_env import RuntimeEnv

pytestmark = pytest.mark.usefixtures("own_cache_and_no_index")
needs_micromamba = pytest.mark.skipif(not shutil.which("micromamba"), reason="no micromamba")

FILE = """\
# Für das Training
name: mine
prefix: /home/someone/envs/mine
channels: [conda-forge]
dependencies:
  - python={}.{}
  - pip:
    - -r more.txt
variables:
  BATCH: 32
""".format(*sys.version_info)


def run(function, **env):
    return shoal.get(shoal.remote(function).options(runtime_env=env).remote(), timeout=600)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_it_was_saved_with_what_it_includes(tmp_path, encoding):
    write_files(tmp_path, {"more.txt": "a==1\n-c limits.txt", "limits.txt": "b<2"})
    (tmp_path / "environment.yml").write_text(FILE, encoding, newline="\r\n")
    env = RuntimeEnv(conda=tmp_path / "environment.yml")
    python = "python={}.{}".format(*sys.version_info)
    assert env["conda"] == {
        "channels": ["conda-forge"],
        "dependencies": [python, {"pip": ["a==1"], "constraints": ["b<2"]}],
        "variables": {"BATCH": 32},
    }
    assert RuntimeEnv.deserialize(env.serialize()) == env


def test_a_node_without_micromamba_says_so(local):
    with pytest.raises(RuntimeEnvSetupError, match="conda needs micromamba"):
        run(lambda: 1, conda="any", env_vars={"PATH": "/absent", "MAMBA_EXE": ""})


@needs_micromamba
def test_another_python_or_an_absent_environment_is_refused(local, tmp_path):
    write_files(tmp_path, {"conda-meta/history": "", "lib/python3.8/os.py": ""})
    for conda, words in [
        ({"dependencies": ["conda-forge::python=3.8.2"]}, "asks for .*3.8.2, but all the proc"),
        ({"dependencies": ["python<3.10"]}, "(?s)the cluster.s Python.*Could not solve"),
        (str(tmp_path), "has python3.8, but all the processes"),
        (str(tmp_path / "absent"), "no conda environment at"),
        ("absent", "no conda environment with Python named 'absent'"),
    ]:
        with pytest.raises(RuntimeEnvSetupError, match=words):
            run(lambda: 1, conda=conda)


@needs_micromamba
@pytest.mark.timeout(900)
def test_a_task_runs_in_a_new_environment_and_then_in_it_by_its_path(local, tmp_path):
    build_wheel(tmp_path, "cloudy", "3.0")
    write_files(tmp_path, {"environment.yml": FILE, "more.txt": "shoal\ncloudy"})

    def look():
        import cloudy

        child = subprocess.check_output(
            ["python", "-c", "import cloudy, shoal.api; print(end='ok')"]
        )
        inner = shoal.get(shoal.remote(lambda: sys.prefix).remote())
        assert sys.prefix == inner == os.environ["CONDA_PREFIX"]
        return sys.prefix, cloudy.VERSION, child, os.environ.get("BATCH")

    prefix, *found = run(
        look, conda=tmp_path / "environment.yml", env_vars={"PIP_FIND_LINKS": str(tmp_path)}
    )
    assert found == ["3.0", b"ok", "32"]
    assert os.path.isdir(f"{prefix}/conda-meta")
    assert run(look, conda=prefix) == (prefix, "3.0", b"ok", None)
