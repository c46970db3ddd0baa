import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "model_pipeline.py"


def test_the_pipeline_example_matches_the_model_in_one_process():
    command = [sys.executable, EXAMPLE, "--stages", "4", "--batches", "30"]
    lines = subprocess.check_output(command, text=True, timeout=100).splitlines()
    assert sum(" runs Layers.forward" in line for line in lines) == 4
    assert lines[-1] == "30 batches through 4 stages match the model in one process."
