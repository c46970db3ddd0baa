"""A program that checks every answer, one step after another, while pods come and go."""

import time

import numpy as np

import shoal

SIZE = 50_000  # of arrays that go through the store


class CheckedProgram:
    def __init__(self):
        # Defined here, so that they are sent by value: the pods do not have this module.
        @shoal.remote(num_cpus=0.01, movable=True)
        class Ledger:
            def __init__(self):
                self.runs, self.steps, self.kept = [], [], []

            def record(self, key):
                self.runs.append(key)

            def step(self, n):
                self.steps.append(n)
                self.kept.append(shoal.put(np.full(SIZE, n)))
                return len(self.steps), self.kept[-1]

            def read(self):
                return self.runs, self.steps, [int(each[0]) for each in shoal.get(self.kept)]

        self._ledger = ledger = Ledger.remote()

        @shoal.remote(num_cpus=0.1)
        def double(n, array):
            shoal.get(ledger.record.remote(("double", n)))
            time.sleep(0.3)
            return 2 * array

        @shoal.remote(num_cpus=0.1)
        def start(n):
            """Its worker owns what it returns, and `double` has not finished."""
            shoal.get(ledger.record.remote(("start", n)))
            inner = shoal.put(np.full(SIZE, n))
            return shoal.put({"inner": inner}), double.remote(n, inner)

        @shoal.remote(num_cpus=0.1)
        def count(n):
            shoal.get(ledger.record.remote(("count", n)))
            for index in range(3):
                time.sleep(0.1)
                yield np.full(SIZE, n + index)

        self._start, self._count = start, count
        self._made = []

    def step(self):
        n = len(self._made)
        items, started = self._count.remote(n), self._start.remote(n)
        steps, from_actor = shoal.get(self._ledger.step.remote(n))
        assert steps == n + 1
        assert shoal.get(next(items))[0] == n
        put = shoal.put(np.full(SIZE, n))
        self._made.append((put, from_actor, *shoal.get(started), items))

    def step_until(self, condition):
        self.step()
        while not condition():
            self.step()

    def check(self):
        """Most values are read for the first time here, so none has a copy to spare."""
        for n, (put, from_actor, box, doubled, items) in enumerate(self._made):
            refs = [put, from_actor, shoal.get(box)["inner"], doubled, *items]
            totals = [int(array.sum()) for array in shoal.get(refs)]
            assert totals == [SIZE * each for each in (n, n, n, 2 * n, n + 1, n + 2)]
        runs, steps, kept = shoal.get(self._ledger.read.remote())
        numbers = list(range(len(self._made)))
        assert steps == kept == numbers
        assert sorted(runs) == [(name, n) for name in ("count", "double", "start") for n in numbers]
