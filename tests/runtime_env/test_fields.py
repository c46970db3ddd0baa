import json
import pickle

import pytest

from shoal.runtime_env import RuntimeEnv, RuntimeEnvConfig, check, merge


@pytest.mark.parametrize(
    ("env", "error", "named"),
    [
        ([], TypeError, "must be a dict"),
        ({"conda": ["numpy"]}, TypeError, "conda must be a dict"),
        ({"conda": {"packages": ["a"]}}, ValueError, "unknown field `packages`"),
        ({"conda": {"dependencies": [3]}}, ValueError, r"dependencies\[0\]"),
        ({"conda": "absent.yml"}, ValueError, "'absent.yml', which cannot be read"),
        ({"conda": "base", "pip": ["a"]}, ValueError, "pip or conda, not both"),
        ({"worker_process_setup_hook": 3}, TypeError, "a function or its path"),
        ({"worker_process_setup_hook": "setup"}, ValueError, "package.module.function"),
        ({"image_uri": "x"}, ValueError, "'image_uri'"),
        ({"env_vars": {"A": 1}}, TypeError, "'A' to 1"),
        ({"working_dir": 3}, TypeError, "working_dir"),
        ({"working_dir": "s3://bucket/a.zip"}, ValueError, "s3://"),
        ({"working_dir": "https://example.invalid/a"}, ValueError, r"\.zip"),
        ({"py_modules": "a"}, TypeError, "py_modules must be a list"),
        ({"py_modules": [""]}, ValueError, "empty path"),
        ({"excludes": "a"}, TypeError, "excludes"),
        ({"pip": 3}, TypeError, "pip's packages"),
        ({"pip": "no-such.txt"}, ValueError, "no-such.txt"),
        ({"pip": {"packages": [], "uv_check": True}}, ValueError, "'uv_check'"),
        ({"uv": {"uv_check": True}}, ValueError, "'packages'"),
        ({"pip": ["a"], "uv": ["a"]}, ValueError, "not both"),
        ({"config": {"setup_timeout_seconds": 0}}, ValueError, "above 0"),
        ({"config": {"timeout": 5}}, ValueError, "'timeout'"),
    ],
)
def test_a_bad_field_is_refused_by_name(env, error, named):
    with pytest.raises(error, match=named):
        check(env)


def test_a_config_without_effect_is_warned_about():
    with pytest.warns(UserWarning, match="eager_install"):
        check({"config": {"eager_install": True}})


def test_fields_take_their_full_form(tmp_path):
    (tmp_path / "needs.txt").write_text("a\nb==1\n")
    env = RuntimeEnv(pip=tmp_path / "needs.txt", env_vars={}, config=RuntimeEnvConfig(5))
    env["working_dir"] = tmp_path
    assert env == {
        "pip": {"packages": ["a", "b==1"], "pip_check": False},
        "config": {"setup_timeout_seconds": 5},
        "working_dir": str(tmp_path),
    }
    assert (env.has_pip(), env.has_uv(), env.working_dir()) == (True, False, str(tmp_path))
    assert RuntimeEnv.deserialize(env.serialize()) == pickle.loads(pickle.dumps(env)) == env
    with pytest.raises(ValueError, match="not both"):
        env.set("uv", ["c"])


def test_a_child_adds_variables_and_replaces_the_rest():
    parent = merge("", {"env_vars": {"A": "1", "B": "1"}, "pip": ["a"]}, None)
    assert merge(parent, {"pip": []}, None) == parent
    assert json.loads(merge(parent, {"env_vars": {"B": "2"}, "uv": ["b"]}, None)) == {
        "env_vars": {"A": "1", "B": "2"},
        "uv": {"packages": ["b"], "uv_check": False},
    }
