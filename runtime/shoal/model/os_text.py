"""Paths and variables in messages. The kernel's may be any bytes, and a message's text is UTF-8."""

import os

_RAW = "\0"  # no path or variable holds one


def is_utf8(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def escape(text: str) -> str:
    return text if is_utf8(text) else _RAW + os.fsencode(text).decode("latin-1")


def unescape(text: str) -> str:
    return os.fsdecode(text[1:].encode("latin-1")) if text.startswith(_RAW) else text
