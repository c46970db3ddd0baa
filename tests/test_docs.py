"""The manual's samples run as they are written."""

import re
from pathlib import Path

import pytest

from programs import run_script

DOCS = Path(__file__).parents[1] / "docs"
# The samples of the other pages need a cluster, or files of the reader's own.
PAGES = [
    "concepts", "graphs", "moving-from-ray", "objects", "observability", "scheduling", "utilities"
]  # fmt: skip


@pytest.mark.parametrize("page", PAGES)
def test_every_sample_runs(page, tmp_path):
    samples = re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.DOTALL)
    assert samples
    for sample in samples:
        run_script(tmp_path, sample, cwd=tmp_path)
