"""`py_executable`"""

import os
import shlex
import sys
import venv
import zipfile

import pytest

import shoal
from shoal.exceptions import RuntimeEnvSetupError
from shoal.node.search_path import site_in
from shoal.runtime_env import RuntimeEnv
from steering import PATIENCE_S

PYTHON = shlex.quote(sys.executable)
PROJECT = """
[project]
name = "tiny"
version = "1"
requires-python = ">=3.10"
dependencies = ["greeting"]

[tool.uv.sources]
greeting = { path = "greeting-1-py3-none-any.whl" }
"""


def within(env, function):
    return shoal.get(shoal.remote(runtime_env=env)(function).remote(), timeout=PATIENCE_S)


def write_wheel(folder):
    info = "greeting-1.dist-info"
    with zipfile.ZipFile(folder / "greeting-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "WORD = 'hello'")
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n")
        wheel.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{info}/RECORD", "")


def test_workers_have_the_packages_options_and_variables_of_the_command(local, tmp_path):
    venv.create(prefix := tmp_path / "an env", symlinks=True)
    site = prefix / site_in(".")
    (site / "only_there.py").write_text("VALUE = 7")
    (site / "shoal").mkdir()
    (site / "shoal/__init__.py").write_text("raise ImportError('not the node\\'s')")
    before = sorted(os.listdir(site))

    def look():
        import only_there

        inner = shoal.remote(lambda: __import__("only_there").VALUE).remote()
        return only_there.VALUE, shoal.get(inner), sys.flags.optimize, os.environ["MARK"]

    command = f"MARK=set {shlex.quote(f'{prefix}/bin/python')} -O -B -X utf8"
    assert within({"py_executable": command}, look) == (7, 7, 1, "set")
    assert sorted(os.listdir(site)) == before


@pytest.mark.parametrize("command", ["uv run", "uv run --isolated"])
def test_a_uv_project_s_dependencies_reach_its_workers(local, tmp_path, command):
    pytest.importorskip("uv")
    (project := tmp_path / "project").mkdir()
    (project / "pyproject.toml").write_text(PROJECT)
    write_wheel(project)
    variables = {"UV_OFFLINE": "1", "UV_CACHE_DIR": str(tmp_path / "cache")}
    env = {"working_dir": str(project), "py_executable": command, "env_vars": variables}
    assert within(env, lambda: __import__("greeting").WORD) == "hello"
    assert not (project / ".venv").exists()


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("no-such-python", "status 127.*\n.*no-such-python"),
        ("true", "did not run the Python module"),
        (f"{PYTHON} -m cProfile", "gives Python '-m'"),
        ("sleep 600;", "was stopped"),
    ],
    ids=["missing", "no Python", "a profiler", "endless"],
)
def test_a_command_that_cannot_serve_says_why(local, command, problem):
    config = {"setup_timeout_seconds": 1 if "sleep" in command else 60}
    with pytest.raises(RuntimeEnvSetupError, match=problem):
        within({"py_executable": command, "config": config}, lambda: None)


def test_it_is_checked_at_once():
    with pytest.raises(ValueError, match="pip or py_executable, not both"):
        RuntimeEnv(pip=["humanize"], py_executable="uv run")
    with pytest.raises(TypeError, match="such as 'uv run'"):
        RuntimeEnv(py_executable=["uv", "run"])
