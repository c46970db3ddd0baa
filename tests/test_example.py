import re
import subprocess
import sys
import sysconfig
from collections import Counter
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[1] / "examples/word_count.py"
FOLDER = Path(sysconfig.get_path("stdlib"), "email")


def expected_output():
    paths = [path for path in FOLDER.rglob("*") if path.is_file()]
    texts = [data for path in paths if b"\0" not in (data := path.read_bytes())[:4096]]
    words = Counter(re.findall(r"[^\W\d_]+", b"\n".join(texts).decode(errors="replace").lower()))
    top = sorted(words.items(), key=lambda pair: (-pair[1], pair[0]))[:10]
    lines = [f"{words.total()} words, {len(words)} different, in {len(paths)} files"]
    return lines + [f"{times:>10}  {word}" for word, times in top]


@pytest.mark.parametrize("nodes", [0, 3])
def test_the_example_agrees_with_one_process(cluster, nodes):
    for _ in range(nodes):
        cluster.add_node()
    command = [sys.executable, EXAMPLE, FOLDER, *(["--address", cluster.address] * bool(nodes))]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert output.splitlines() == expected_output()
