"""Bringing a moving actor's own threads and tasks to rest, once no call runs.

Its queues are emptied first, so that no item is taken up both here and in the next process. Then
the work in hand is waited for, and the locks are taken. Python says little of who waits for what,
so this reads some private fields of its queues and pools.
"""
# ruff: noqa: SLF001

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from shoal.worker.execution import live_attributes as live
from shoal.worker.execution.live_attributes import LOCK, POOL, QUEUE, Live

_LOOK_S = 0.002
_IN_DOUBT_S = 1.0  # for what may be work in hand, or may go on for ever

# Runs a function, and awaits its result, in an async actor's loop.
Inside = Callable[[Callable[[], Any]], Any]


def count_running(lives: Iterable[Live]) -> Counter[str]:
    """The threads and tasks of each attribute."""
    return Counter(each.place[0] for each in lives if each.is_running)


class Background:
    def __init__(self, inside: Inside, renewed: Counter[str], patience_s: float) -> None:
        """`renewed` counts the threads and tasks that the constructor starts."""
        self._inside = inside
        self._renewed = renewed
        self._deadline = time.monotonic() + patience_s
        self._busy_at = 0.0  # when it last had work that was sure to be such
        self._taken: dict[Any, list[Any]] = {}  # from each queue

    @contextmanager
    def at_rest(self, find: Callable[[], list[Live]]) -> Iterator[None]:
        """If what it encloses fails, all is as before, for the actor's hooks."""
        with ExitStack() as undo:
            undo.callback(self._inside, self._put_back)
            lives = self._inside(find)
            self._inside(lambda: [self.items_of(q) for q in lives if q.identity.kind == QUEUE])
            self._busy_at = time.monotonic()
            while lives and self._inside(lambda: self._is_worth_waiting(find())):
                time.sleep(_LOOK_S)
            for lock in _locks(self._inside(find), is_async=True):
                self._take_async(lock)
                undo.callback(self._inside, lock.value.release)
            yield
            undo.pop_all()

    def items_of(self, queue: Live) -> list[Any]:
        items = self._taken.setdefault(queue.value, [])
        items += live.take_items(queue)
        return items

    def _put_back(self) -> None:
        for queue, items in self._taken.items():
            live.put_items(queue, items)

    def _is_worth_waiting(self, lives: list[Live]) -> bool:
        if (now := time.monotonic()) >= self._deadline:
            return False
        running = count_running(lives)
        pools = [each.value for each in lives if each.identity.kind == POOL]
        if running - self._renewed or any(map(_backlog_of, pools)):
            self._busy_at = now
            return True
        if now > self._busy_at + _IN_DOUBT_S:
            return False
        queues = [each for each in lives if each.identity.kind == QUEUE]
        may_have_items = any(map(_unfinished_in, queues)) and running.total() > _waiting_on(queues)
        return may_have_items or any(map(_has_work, pools))

    def check(self, lives: list[Live]) -> None:
        for name in count_running(lives) - self._renewed:
            raise TypeError(
                f"its attribute {name!r} holds a thread or a task that is still running, and that "
                "the constructor does not start. Start it there, or give the class __getstate__ "
                "and __setstate__."
            )

    def _take_async(self, lock: Live) -> None:
        import asyncio

        try:
            self._inside(lambda: asyncio.wait_for(lock.value.acquire(), self._left_s()))
        except TimeoutError:
            raise _held(lock) from None

    def take_locks(self, lives: list[Live], held: ExitStack) -> None:
        """Those of threads. It never waits while it has one: they may take them in any order."""
        locks = _locks(lives, is_async=False)
        while locks:
            with ExitStack() as attempt:
                if not locks[0].value.acquire(timeout=self._left_s()):
                    raise _held(locks[0])
                attempt.callback(locks[0].value.release)
                for lock in locks[1:]:
                    if not lock.value.acquire(blocking=False):
                        break
                    attempt.callback(lock.value.release)
                else:
                    held.enter_context(attempt.pop_all())
                    return
            if time.monotonic() > self._deadline + _IN_DOUBT_S:
                raise _held(lock)
            locks.remove(lock)
            locks.insert(0, lock)

    def _left_s(self) -> float:
        return max(self._deadline - time.monotonic(), _IN_DOUBT_S)


def abandon_pools(lives: list[Live], class_name: str) -> None:
    """What they would still do would be missing from the state."""
    for pool in lives:
        if pool.identity.kind == POOL and (count := _backlog_of(pool.value)):
            pool.value.shutdown(wait=False, cancel_futures=True)
            with suppress(OSError, ValueError):
                print(
                    f"shoal: {class_name} had to move before its pool {pool.place[0]!r} had "
                    f"begun {count} of its jobs. They are cancelled.",
                    file=sys.stderr,
                )


def _held(lock: Live) -> TypeError:
    return TypeError(f"its attribute {lock.place[0]!r} is a lock that stays held.")


def _locks(lives: list[Live], is_async: bool) -> list[Live]:
    """A condition counts as its lock."""
    return list(
        {
            id(getattr(each.value, "_lock", each.value)): each
            for each in lives
            if each.identity.kind == LOCK and each.identity.is_async == is_async
        }.values()
    )


def _unfinished_in(queue: Live) -> int:
    """Too many where `task_done` is not called, and a guess for a queue that does not count."""
    field = "_unfinished_tasks" if queue.identity.is_async else "unfinished_tasks"
    return int(getattr(queue.value, field, 1))


def _waiting_on(queues: list[Live]) -> int:
    count = 0
    for each in queues:
        queue = each.value
        if each.identity.is_async:
            count += len(queue._getters) + len(queue._putters)
        elif each.identity.name != "SimpleQueue":
            count += len(queue.not_empty._waiters) + len(queue.not_full._waiters)
    return count


def _backlog_of(pool: Any) -> int:
    return 0 if pool._shutdown else int(pool._work_queue.qsize())


def _has_work(pool: Any) -> bool:
    frames = sys._current_frames()
    tops = [frames[each.ident].f_code for each in list(pool._threads) if each.ident in frames]
    idle = sys.modules[type(pool).__module__]._worker.__code__
    return any(top is not idle for top in tops)
