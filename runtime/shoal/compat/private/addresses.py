"""`ray._common.network_utils`."""

from shoal.wire.sockets import format_address


def build_address(host: str, port: int | str) -> str:
    return format_address(host, int(port))


def parse_address(address: str) -> tuple[str, str] | None:
    host, colon, port = address.rpartition(":")
    return (host.strip("[]"), port) if colon else None
