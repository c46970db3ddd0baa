import asyncio

from shoal_operator.reconcile import queue
from shoal_operator.reconcile.queue import WorkQueue

KEY = ("ns", "demo")


def drive(reconcile, done):
    async def main():
        work = WorkQueue("Test", lambda key: reconcile(work, key))
        runner = asyncio.create_task(work.run())
        work.add(KEY)
        await asyncio.wait_for(done.wait(), 30)
        runner.cancel()

    asyncio.run(main())


def test_changes_during_a_pass_cause_one_more_pass_and_never_two_at_once():
    log, done = [], asyncio.Event()

    async def reconcile(work, key):
        log.append("begin")
        for _ in range(5):
            if len(log) == 1:
                work.add(key)
            await asyncio.sleep(0)
        log.append("end")
        if len(log) == 4:
            asyncio.get_running_loop().call_soon(done.set)

    drive(reconcile, done)
    assert log == ["begin", "end"] * 2


def test_a_failed_pass_is_tried_again_ever_later(monkeypatch):
    delays, done = [], asyncio.Event()
    monkeypatch.setattr(queue, "delay_s", lambda failures: delays.append(failures) or 0)

    async def reconcile(work, key):
        if len(delays) < 3:
            raise TimeoutError
        done.set()

    drive(reconcile, done)
    assert delays == [1, 2, 3]
