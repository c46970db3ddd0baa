"""Runtime environments, as each node has them."""

from __future__ import annotations

import json

from shoal.model import ids
from shoal.util.state.rows import RuntimeEnvState
from shoal.util.state.source import Source
from shoal.wire.messages.inspection import ENVIRONMENTS
from shoal.wire.reports import EnvironmentRecord


def list_runtime_envs(source: Source) -> list[RuntimeEnvState]:
    """Those that are still being set up first, then failures, and then the slowest."""
    rows = [
        RuntimeEnvState(
            json.loads(each.runtime_env),
            each.took_s is not None and not each.error,
            None if each.took_s is None else round(each.took_s * 1000, 1),
            node_id.hex(),
            ids.job_name(each.job_id),
            ref_cnt=each.workers,
            error=each.error or None,
        )
        for node_id, records in source.survey(ENVIRONMENTS, list[EnvironmentRecord])
        for each in records
    ]
    return sorted(
        rows, key=lambda r: (r.creation_time_ms is not None, r.success, -(r.creation_time_ms or 0))
    )
