"""Who wants to hear about which actor or group."""

from __future__ import annotations

from shoal.wire.host import Link


class Watchers:
    def __init__(self) -> None:
        self._links: dict[bytes, dict[Link, None]] = {}
        self._topics: dict[Link, set[bytes]] = {}

    def add(self, topic: bytes, link: Link) -> None:
        self._links.setdefault(topic, {})[link] = None
        self._topics.setdefault(link, set()).add(topic)

    def tell(self, topic: bytes, message: object, last: bool = False) -> None:
        for link in self._links.get(topic, ()):
            link.send(message)
        if last:
            for link in self._links.pop(topic, ()):
                self._topics[link].discard(topic)

    def on_closed(self, link: Link) -> None:
        for topic in self._topics.pop(link, ()):
            del self._links[topic][link]
            if not self._links[topic]:
                del self._links[topic]
