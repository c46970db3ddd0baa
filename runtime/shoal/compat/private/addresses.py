"""`ray._common.network_utils`."""

import socket

from shoal.wire.sockets import LOOPBACK, family_of, format_address, outward_ip


def build_address(host: str, port: int | str) -> str:
    return format_address(host, int(port))


def parse_address(address: str) -> tuple[str, str] | None:
    host, colon, port = address.rpartition(":")
    return (host.strip("[]"), port) if colon else None


def is_ipv6(host: str) -> bool:
    return family_of(host) == socket.AF_INET6


def get_localhost_ip() -> str:
    return LOOPBACK


def get_all_interfaces_ip() -> str:
    from shoal.util.lookups import get_node_ip_address

    return "::" if is_ipv6(get_node_ip_address()) else "0.0.0.0"


def node_ip_address_from_perspective(address: str | None = None) -> str:
    parsed = parse_address(address or "")
    return outward_ip(parsed[0]) if parsed else outward_ip()


def find_free_port(family: socket.AddressFamily = socket.AF_INET) -> int:
    with socket.socket(family) as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])
