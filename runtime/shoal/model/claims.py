"""Deciding, without the worker's help, which of the calls sent to it have started.

A worker and its agent share one open file, and use its position as an atomic counter, since
`lseek(fd, n, SEEK_CUR)` adds and reads in one step under the kernel's lock.

    agent, as it grants a lease     sets the counter to 0
    worker, before each call        adds 1, and runs the call only if the sum is below RECALLED
    agent, to end the lease         adds RECALLED; what it finds is the number that started

So a call can be taken back from a worker that is stuck holding its GIL, or dead, and never runs
twice.
"""

RECALLED = 2**48
