"""The manual's samples run as they are written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from programs import run_script

DOCS = Path(__file__).parents[1] / "docs"
# The samples of the other pages need a cluster, or files of the reader's own.
PAGES = [
    "concepts", "drains", "graphs", "moving-from-ray", "notebooks", "objects", "observability",
    "scheduling", "utilities",
]  # fmt: skip


@pytest.mark.parametrize("page", PAGES)
def test_every_sample_runs(page, tmp_path):
    samples = re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.DOTALL)
    assert samples
    for sample in samples:
        run_script(tmp_path, sample, cwd=tmp_path)


def test_the_chart_shows_the_current_figures():
    made = subprocess.check_output(
        [sys.executable, DOCS.parent / "tools/speed_chart.py"], text=True
    )
    assert (DOCS / "images/speed.svg").read_text() == made
