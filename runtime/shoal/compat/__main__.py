"""`python -m shoal.compat DIR`."""

import argparse
from pathlib import Path

from shoal.compat.folder import write_folder


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m shoal.compat",
        description="Write a `ray` package and a `bin/ray` command that are Shoal. "
        "Put DIR on PYTHONPATH and DIR/bin on PATH to use them.",
    )
    parser.add_argument("folder", metavar="DIR", type=Path)
    try:
        write_folder(parser.parse_args().folder)
    except OSError as error:
        parser.exit(1, f"Error: {error}\n")


if __name__ == "__main__":
    main()
