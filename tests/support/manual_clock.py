"""A loop's time and timers, which move only when a test says so."""


class ManualClock:
    def __init__(self):
        self.time, self.timers = 0.0, []

    def now(self):
        return self.time

    wall_time = now

    def call_later(self, delay_s, callback):
        self.timers.append((self.time + delay_s, callback))

    def advance(self, by_s):
        self.time += by_s
        for timer in [each for each in self.timers if each[0] <= self.time]:
            self.timers.remove(timer)
            timer[1]()

    def run(self):
        while self.timers:
            self.time, callback = self.timers.pop(0)
            callback()
