"""Running programs in which `ray` is Shoal, and a `ray` that is not."""

import os
import subprocess
import sys
import textwrap

from steering import PATIENCE_S


def run_python(*arguments, first_on_path=None, cwd=None, **environment):
    paths = [str(first_on_path or ""), os.environ.get("PYTHONPATH", "")]
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths)), **environment},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )


def output_of(source, first_on_path=None):
    done = run_python("-c", textwrap.dedent(source), first_on_path=first_on_path)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def install_other_ray(folder):
    (folder / "ray").mkdir(parents=True)
    (folder / "ray/__init__.py").write_text("__version__ = 'the other one'\n")
    return folder
