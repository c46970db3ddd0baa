import subprocess
import sys
from pathlib import Path

from shoal.model.settings import Settings, load_settings

ROOT = Path(__file__).parents[2]


def test_an_argument_beats_shoal_s_variable_which_beats_ray_s():
    environ = {
        "RAY_max_io_workers": "1",
        "RAY_max_lineage_bytes": "1",
        "SHOAL_max_lineage_bytes": "2",
        "SHOAL_task_retry_delay_ms": "2",
        "RAY_scheduler_avoid_gpu_nodes": "0",
    }
    assert load_settings({"task_retry_delay_ms": 3.0}, environ) == Settings(
        max_io_workers=1,
        max_lineage_bytes=2,
        task_retry_delay_ms=3,
        scheduler_avoid_gpu_nodes=False,
    )


def test_the_reference_is_current_and_whole():
    made = subprocess.check_output(
        [sys.executable, ROOT / "tools/settings_reference.py"], text=True
    )
    assert (ROOT / "docs/settings.md").read_text() == made
    assert [name for name in Settings.__struct_fields__ if f"`{name}`" not in made] == []
