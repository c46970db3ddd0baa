import asyncio

import pytest

from shoal.compat.serve_connections import MAX_AGE_S, ConnectionAges

CLOSE = b"connection", b"close"


class Proxy:
    def __init__(self):
        self.now = 0.0
        self.ages = ConnectionAges(self._application, lambda: self.now)

    async def _application(self, scope, _receive, send):
        self.now += scope["takes_s"]
        await send({"type": "http.response.start", "headers": [(b"a", b"b")]})
        await send({"type": "http.response.body"})

    def closes(self, port, after_s=0.0, takes_s=0.0, kind="http"):
        self.now += after_s
        sent = []

        async def send(message):
            sent.append(message)

        scope = {"type": kind, "client": ["10.0.0.1", port], "takes_s": takes_s}
        asyncio.run(self.ages(scope, None, send))
        start, body = sent
        assert start["headers"][0] == (b"a", b"b") and body == {"type": "http.response.body"}
        return CLOSE in start["headers"]


@pytest.fixture
def proxy():
    return Proxy()


def test_only_an_old_connection_is_told_to_close(proxy):
    assert not proxy.closes(1)
    assert not proxy.closes(2, after_s=MAX_AGE_S - 1)
    assert proxy.closes(1, after_s=1)
    assert not proxy.closes(2)
    assert not proxy.closes(1)  # a new one, from the same port


def test_a_connection_that_grows_old_during_a_request_is_closed_after_it(proxy):
    assert proxy.closes(1, takes_s=MAX_AGE_S)
    assert not proxy.closes(1, takes_s=MAX_AGE_S, kind="websocket")


def test_an_idle_connection_is_remembered_for_minutes_and_not_for_ever(proxy):
    assert not proxy.closes(1, after_s=290) and not proxy.closes(2)
    assert proxy.closes(1, after_s=200)
    assert not proxy.closes(2, after_s=400)
