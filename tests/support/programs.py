"""Running a script as a driver of its own."""

import subprocess
import sys
import textwrap

from steering import PATIENCE_S


def start_script(folder, source, *args, **popen):
    path = folder / f"script_{len(list(folder.glob('script_*')))}.py"
    path.write_text(textwrap.dedent(source))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-u", path, *map(str, args)]
    return subprocess.Popen(command, text=True, **{**pipes, **popen})


def run_script(folder, source, *args, **popen):
    """Its output and its errors. It must succeed."""
    process = start_script(folder, source, *args, **popen)
    try:
        output, errors = process.communicate(timeout=PATIENCE_S)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output, errors
