"""What a node hands to the gateway that it starts."""

import msgspec

from shoal.wire.messages.processes import Membership

LIFELINE_FD, FIRST_DASHBOARD_FD = 3, 4
READY = b"ready"


class GatewayOrders(msgspec.Struct):
    token: str
    membership: Membership
    grpc_addresses: list[str]
    dashboard_sockets: int
