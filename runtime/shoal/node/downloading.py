"""Reading an `https://`, `http://` or `file://` URI."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

from shoal.model.settings import MIB
from shoal.node.environment_cache import Deadline

_SILENCE_S = 60.0


def download(uri: str, deadline: Deadline) -> Iterator[bytes]:
    from urllib.request import Request, urlopen

    parts = urlsplit(uri)
    login, _, host = parts.netloc.rpartition("@")
    request = Request(parts._replace(netloc=host).geturl(), headers={"User-Agent": "shoal"})
    if login:
        secret = base64.b64encode(unquote(login).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {secret}")
    with urlopen(request, timeout=deadline.left_s(_SILENCE_S)) as response:
        while chunk := response.read1(MIB):
            deadline.check()
            yield chunk
        if missing := getattr(response, "length", None):
            raise ConnectionError(f"the download broke off {missing} bytes before its end.")


def without_secrets(uri: str) -> str:
    scheme, _, rest = uri.partition("?")[0].partition("://")
    authority, slash, path = rest.partition("/")
    return f"{scheme}://{authority.rpartition('@')[2]}{slash}{path}"
