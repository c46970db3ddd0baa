"""An actor in the head pod that records each run of a task, and where it ran."""

import shoal


def start_ledger(**options):
    # Defined here, so that it is sent by value: the pods do not have this module.
    @shoal.remote(num_cpus=0, resources={"head": 0.01})
    class Ledger:
        def __init__(self):
            self.entries, self.open = [], False

        def record(self, key, pod):
            self.entries.append((key, pod))

        def runs(self):
            return self.entries

        def release(self):
            self.open = True

        def released(self):
            return self.open

    return Ledger.options(**options).remote()
