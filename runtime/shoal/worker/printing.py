"""Writing to the program's own streams, from a thread that must carry on whatever they do."""

from __future__ import annotations

from typing import TextIO


def write_safely(stream: TextIO | None, text: str) -> None:
    try:
        assert stream is not None
        try:
            stream.write(text)
        except UnicodeEncodeError:
            stream.write(text.encode("ascii", "backslashreplace").decode())
        stream.flush()
    except Exception:  # closed, missing, in use, or an object of the program's that can do anything
        pass
