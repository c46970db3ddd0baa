from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shoal.launch.agent_process import AgentProcess


def start_gateway(process: AgentProcess) -> None:
    pass
