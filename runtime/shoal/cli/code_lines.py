"""Lines of code, as the commands that look inside processes print them."""

from __future__ import annotations

import linecache
import os

from shoal.util.plain_text import printable


def place(file: str, line: int, function: str, code: str, indent: str) -> str:
    """As in a traceback. A file that the node lacks may be here, as a client's program is."""
    if not code and file.endswith(".py") and os.path.isabs(file) and os.path.isfile(file):
        code = linecache.getline(file, line).strip()
    inside = f", in {function}" * bool(function)
    where = f'File "{file}", line {line}{inside}' if line else f"{function} {file}".strip()
    return indent + printable(where) + f"\n{indent}  {printable(code)}" * bool(code)
