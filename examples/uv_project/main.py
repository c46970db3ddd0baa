"""A uv project whose tasks run with its locked dependencies, on any cluster.

uv run main.py
SHOAL_ADDRESS=shoal://HOST:10001 uv run main.py
"""

from pathlib import Path

import sizes

import shoal


@shoal.remote
def describe(size_bytes):
    return sizes.describe(size_bytes)


if __name__ == "__main__":
    # The upload has the uv.lock that `uv run` has just written, and leaves out .venv.
    project = Path(__file__).parent
    shoal.init(runtime_env={"working_dir": project, "py_executable": "uv run --frozen --no-dev"})
    print(shoal.get([describe.remote(1000**power) for power in (1, 2, 3)]))
