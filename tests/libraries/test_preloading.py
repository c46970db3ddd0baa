"""What the real libraries' workers find imported, and the node that starts before `init`."""

import json
from importlib.util import find_spec

import pytest

from programs import run_script
from steering import eventually, is_alive

PRELUDE = """
import json, os, sys
from pathlib import Path
from shoal.node.cgroups import read_text
from steering import eventually

def children(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()

import ray
from ray import tune

early = children(os.getpid())

def in_trial(function):
    class Trial(tune.Trainable):
        def __init__(self):
            pass

        def run(self):
            return function()

    return ray.get(ray.remote(Trial).remote().run.remote())

def init(**options):
    ray.init(num_cpus=1, include_dashboard=False, **options)
"""


@pytest.fixture
def result_of(tmp_path):
    return lambda source: json.loads(run_script(tmp_path, PRELUDE + source)[0].splitlines()[-1])


def test_a_script_s_node_imports_before_init_what_the_script_itself_imports(result_of):
    if not (find_spec("sklearn") and find_spec("xgboost")):
        pytest.skip("It needs scikit-learn and XGBoost.")
    source = """
import sklearn.svm
(template,) = eventually(lambda: children(early[0]))
(preloader,) = eventually(lambda: children(template))
eventually(lambda: "_libsvm" in Path(f"/proc/{preloader}/maps").read_text())
# As Tune does with torch, for its own logging.
exec("import xgboost", {"__name__": "ray.tune.logger"})
init()
loaded = in_trial(lambda: [name in sys.modules for name in ("sklearn.svm", "xgboost")])
preloaders = [pid for pid in children(template) if "preloader" in read_text(f"/proc/{pid}/comm")]
print(json.dumps([loaded, children(os.getpid()) == early, preloaders == [preloader]]))
"""
    assert result_of(source) == [[True, False], True, True]


def test_what_a_script_changes_before_init_reaches_its_workers(result_of):
    source = """
os.environ["TUNE_WARN_THRESHOLD_S"] = "7"
init()
seen = in_trial(lambda: sys.modules["ray.tune.utils.util"].warn_if_slow.DEFAULT_THRESHOLD)
print(json.dumps([seen, len(early), early[0] in children(os.getpid())]))
"""
    assert result_of(source) == [7, 1, False]


def test_nothing_is_left_of_a_script_that_never_calls_init(result_of):
    source = """
(template,) = eventually(lambda: children(early[0]))
print(json.dumps([*early, template, *eventually(lambda: children(template))]))
"""
    pids = result_of(source)
    eventually(lambda: not any(map(is_alive, pids)))


def test_a_script_for_another_cluster_starts_no_node(result_of, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    assert result_of("print(json.dumps(early))") == []
