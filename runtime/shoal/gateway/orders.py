"""What a node hands to the gateway that it starts."""

import msgspec

from shoal.wire.host import Address

LIFELINE_FD, FIRST_DASHBOARD_FD = 3, 4
READY = b"ready"


class GatewayOrders(msgspec.Struct):
    token: str
    head_address: Address
    node_id: bytes
    grpc_addresses: list[str]
    dashboard_sockets: int
