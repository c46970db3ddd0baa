"""The collector rests during a large import, and is afterwards as the program had it."""

import json

import pytest

from programs import run_script

PRELUDE = """
import gc, json, weakref
from shoal.compat.large_imports import pause_for_large_packages

pause_for_large_packages()
"""


@pytest.fixture
def result_of(tmp_path):
    for name in ("sklearn", "small"):
        (tmp_path / f"{name}.py").write_text("import gc\ncollecting = gc.isenabled()\n")
    (tmp_path / "torch.py").write_text("raise OSError\n")
    return lambda source: json.loads(run_script(tmp_path, PRELUDE + source)[0])


def test_the_collector_rests_only_during_a_large_import(result_of):
    source = """
import sklearn, small
try:
    import torch
except OSError:
    print(json.dumps([sklearn.collecting, small.collecting, gc.isenabled()]))
"""
    assert result_of(source) == [False, True, True]


def test_what_was_made_before_the_import_can_still_be_collected(result_of):
    source = """
class Ring: pass
ring = Ring()
ring.next, watch = ring, weakref.ref(ring)
import sklearn
del ring
gc.collect()
print(json.dumps(watch() is None))
"""
    assert result_of(source)


@pytest.mark.parametrize(
    ("setting", "kept"),
    [("gc.disable()", "not gc.isenabled()"), ("gc.freeze()", "gc.get_freeze_count() > 0")],
)
def test_a_program_s_own_setting_of_the_collector_is_kept(result_of, setting, kept):
    assert result_of(f"{setting}\nimport sklearn\nprint(json.dumps({kept}))")
