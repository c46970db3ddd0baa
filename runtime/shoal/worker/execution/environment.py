"""Taking on a job's variables, logging, search path and folder, in a worker just forked."""

from __future__ import annotations

import os
import sys

from shoal.wire.messages.preloading import PreloaderSetup
from shoal.wire.messages.processes import WorkerSetup


def enter_environment(setup: WorkerSetup | PreloaderSetup) -> None:
    os.environb.update(setup.env_vars)
    if isinstance(setup, WorkerSetup) and setup.job.log_format is not None:
        from shoal.worker import structured_logs

        structured_logs.configure(setup.job.log_format)
    later = list(map(os.fsdecode, setup.later_path))
    own = [each for each in sys.path if each not in later]
    sys.path[:] = dict.fromkeys([*map(os.fsdecode, setup.sys_path), *own, *later])
    sys.path_importer_cache.clear()  # the template's may be older than the job's files
    try:
        os.chdir(setup.cwd)
    except OSError:  # the driver's folder need not exist on this node
        pass
