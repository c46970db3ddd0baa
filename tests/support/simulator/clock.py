"""Virtual time."""

import heapq


class Clock:
    def __init__(self):
        self.now = 0.0
        self.events = 0
        self._heap = []
        self._count = 0

    def at(self, when, callback):
        self._count += 1
        heapq.heappush(self._heap, (when, self._count, callback))

    def after(self, delay_s, callback):
        self.at(self.now + delay_s, callback)

    def run_for(self, seconds):
        heap, end = self._heap, self.now + seconds
        while heap and heap[0][0] <= end:
            self.now, _, callback = heapq.heappop(heap)
            self.events += 1
            callback()
        self.now = end
