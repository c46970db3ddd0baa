"""Taking on a job's variables, search path and folder, in a worker that has just been forked."""

from __future__ import annotations

import os
import sys

from shoal.wire.messages.processes import WorkerSetup


def enter_environment(setup: WorkerSetup) -> None:
    os.environ.update(setup.env_vars)
    sys.path[:] = dict.fromkeys([*setup.sys_path, *sys.path])
    sys.path_importer_cache.clear()  # the template's may be older than the job's files
    try:
        os.chdir(setup.cwd)
    except OSError:  # the driver's folder need not exist on this node
        pass
