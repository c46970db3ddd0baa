"""A simulated process: the `Host` that protocol logic runs on, and threads as generators.

A turn is one round of the real loop: read the links in any order, run the timers that are due,
run the `call_soon` callbacks, and only then send. A thread yields a condition, and goes on after
the first turn that leaves it true.
"""

from collections import deque
from functools import partial

EPOCH_S = 1.8e9
_BRIEF_S = 0.2


class Timer:
    def __init__(self, callback):
        self.callback = callback

    def cancel(self):
        self.callback = None


class Thread:
    def __init__(self, steps):
        self.steps = steps
        self.ready = lambda: True
        self.interruption = None


class Process:
    def __init__(self, world, machine, name, own_id):
        self.world = world
        self.machine = machine
        self.name = name
        self.id = own_id
        self.alive = True
        self.listening = True
        self.receiver = None  # of the links that others open
        self.links = {}
        self.readable = {}
        self.dirty = deque()
        self.on_exit = []
        self._clock = world.clock
        self._stalled_until = machine.frozen_until
        self._soon = deque()
        self._due = []
        self._threads = []
        self._turn_due = False
        world.network.listeners[own_id] = self
        machine.processes[self] = None

    # Host

    def now(self):
        return self._clock.now

    def wall_time(self):
        return EPOCH_S + self._clock.now

    def call_later(self, delay_s, callback):
        timer = Timer(callback)
        self._clock.after(delay_s, partial(self._on_timer, timer))
        return timer

    def call_soon(self, callback):
        self._soon.append(callback)

    def connect(self, peer, receiver, address=None):
        return self.world.network.connect(self, peer, receiver, has_deadline=address is not None)

    def hollow_out(self, link, stand_in):
        return link.hollow_out(stand_in)

    def stop_listening(self):
        self.listening = False
        for link in [link for link in self.links if link.receiver is None]:
            link.close()

    def links_of(self, receiver):
        return {link for link in self.links if link.receiver is receiver}

    # Threads

    def start_thread(self, steps):
        thread = Thread(steps)
        self._threads.append(thread)
        self.call_later(0, lambda: None)
        return thread

    def stop_other_threads(self, own):
        """As when one keeps the lock. What they hold is dropped."""
        others, self._threads[:] = [each for each in self._threads if each is not own], [own]
        for thread in others:
            thread.steps.close()

    def wait(self, ready, timeout_s=None):
        """Returns whether `ready()` came true."""
        if ready():
            return True
        if timeout_s is None:
            yield ready
            return True
        late = []
        timer = self.call_later(timeout_s, partial(late.append, True))
        try:
            yield lambda: late or ready()
        finally:
            timer.cancel()
        return bool(ready())

    def sleep(self, seconds):
        yield from self.wait(lambda: False, seconds)

    # Turns

    def stall(self, seconds):
        """As under SIGSTOP, or while its code holds the GIL."""
        self._stalled_until = max(self._stalled_until, self._clock.now + seconds)
        if seconds > _BRIEF_S:
            self.world.note_delay(seconds)

    def is_stalled(self):
        return self._clock.now < self._stalled_until

    def _on_timer(self, timer):
        if timer.callback is not None and self.alive:
            self._due.append(timer)
            self.wake()

    def wake(self):
        if self._turn_due:
            return
        if lag_s := self.world.network.lag_s():
            self.stall(lag_s)
        self._turn()

    def _turn(self):
        if not self.alive:
            return
        self._turn_due = self._stalled_until > self._clock.now
        if self._turn_due:
            self._clock.at(self._stalled_until, self._turn)
            return
        links, self.readable = list(self.readable), {}
        self.world.network.rng.shuffle(links)
        for link in links:
            link.read()
        due, self._due = self._due, []
        for timer in due:
            if timer.callback is not None:
                timer.callback()
        self.flush()
        while self.alive and (thread := self._next_thread()):
            self._resume(thread)
            self.flush()
        self.flush()  # a condition may have asked for what it waits for

    def _next_thread(self):
        return next((each for each in self._threads if each.interruption or each.ready()), None)

    def _resume(self, thread):
        error, thread.interruption = thread.interruption, None
        try:
            thread.ready = thread.steps.throw(error) if error else next(thread.steps)
        except StopIteration:
            self._threads.remove(thread)

    def flush(self):
        soon, dirty = self._soon, self.dirty
        while self.alive and (soon or dirty):
            while soon:
                soon.popleft()()
            while dirty:
                dirty.popleft().flush()

    # Ending

    def exit_soon(self, how):
        """After this turn, whose messages still go out."""
        self._clock.after(0, partial(self.end, how))
        self.stall(1e-6)

    def end(self, how, violent=False):
        if not self.alive:
            return
        self.alive = False
        self.world.log(f"{self.name} {how}")
        del self.world.network.listeners[self.id], self.machine.processes[self]
        for link in list(self.links):
            link.on_process_ended(violent)
        for callback in self.on_exit:
            callback(how)
        for thread in self._threads:
            thread.steps.close()  # now, and not whenever the collector gets to it
