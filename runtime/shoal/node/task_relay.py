"""Passing on to the head what this node's processes report of their tasks."""

from __future__ import annotations

from collections.abc import Callable

from shoal.wire.host import Host, Link
from shoal.wire.messages.inspection import TaskNews
from shoal.wire.routing import handles

_GATHER_S = 1.0


class TaskRelay:
    """It gathers reports, so that the head gets about one a second from each busy process."""

    def __init__(self, host: Host, to_head: Callable[[TaskNews], object]) -> None:
        self.owners: set[Link] = set()  # those that have had tasks
        self._host = host
        self._to_head = to_head
        self._held: dict[Link, TaskNews] = {}

    @handles(TaskNews)
    def on_news(self, link: Link, news: TaskNews) -> None:
        self.owners.add(link)
        if not news.summary:
            return
        if not self._held:
            self._host.call_later(_GATHER_S, self.flush)
        if (held := self._held.get(link)) is None or news.anew:
            self._held[link] = news
        else:
            held.summary = news.summary
            held.successes += news.successes
            held.failures += news.failures
        if news.failures:  # this node may not have long
            self._to_head(self._held.pop(link))

    def flush(self) -> None:
        while self._held:
            self._to_head(self._held.popitem()[1])

    def on_closed(self, link: Link) -> None:
        if link in self.owners:
            self.owners.remove(link)
            news = self._held.pop(link, None) or TaskNews(link.peer)
            news.ended = True
            self._to_head(news)
