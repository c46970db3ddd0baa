import os
import signal
import threading
import time

import numpy as np
import pytest

import shoal
from shoal.model.settings import MIB


@shoal.remote
class Counter:
    def __init__(self, start=0):
        self.value = start

    def add(self, amount=1):
        self.value += amount
        return self.value


def test_an_interrupt_at_any_moment_leaves_the_connection_usable():
    def interrupt(*_):
        raise KeyboardInterrupt

    counter, array = Counter.remote(), np.ones(MIB)
    before = signal.signal(signal.SIGUSR1, interrupt)
    try:
        for round_ in range(20):
            timer = threading.Timer(round_ / 700, os.kill, (os.getpid(), signal.SIGUSR1))
            with pytest.raises(KeyboardInterrupt):
                timer.start()
                while True:
                    shoal.get([shoal.put(array), counter.add.remote()])
                    time.sleep(0)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert shoal.get(counter.add.remote(0)) + 1 == shoal.get(counter.add.remote())
    assert shoal.get(shoal.put(array)).sum() == MIB
