"""Ray Serve's own `serve` command, with the alias beneath it whatever PYTHONPATH holds."""

import sys
from importlib import import_module

from shoal.compat.alias import install_alias


def main() -> None:
    install_alias()
    try:
        scripts = import_module("ray.serve.scripts")
    except ImportError as error:
        sys.exit(f"Error: {error}")
    try:
        scripts.cli(prog_name="serve")
    except ConnectionError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
