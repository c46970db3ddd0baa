"""What the gateway's gRPC and HTTP front ends share. Only their wiring sees it whole."""

from __future__ import annotations

from shoal.gateway.head_access import HeadAccess
from shoal.gateway.jobs.histories import Histories
from shoal.gateway.jobs.submissions import Submissions
from shoal.gateway.serve_relay import ServeRelay
from shoal.model.ids import NodeId
from shoal.wire.credentials import Credentials
from shoal.wire.host import Address


class Services:
    def __init__(self, credentials: Credentials, head_address: Address, node_id: NodeId) -> None:
        self.credentials = credentials
        self.head_address = head_address
        self.node_id = node_id
        self.head = HeadAccess(head_address, credentials)
        self.jobs = Submissions(self.head)
        self.histories = Histories(head_address, credentials, self.jobs)
        self.serve = ServeRelay(head_address, credentials, node_id)
