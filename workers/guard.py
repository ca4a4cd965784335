"""Which hosts the service may call. An audit sends training records there, so the operator decides."""

import socket
from collections.abc import Callable, Sequence
from ipaddress import IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from seepage.errors import InputError

Resolver = Callable[[str, int], list[str]]
# Clouds serve machine credentials at link-local addresses, and at these.
METADATA = tuple(map(ip_address, ("fd00:ec2::254", "fd20:ce::254", "100.100.100.200", "168.63.129.16")))
NAT64 = ip_network("64:ff9b::/96")


def system_resolver(host: str, port: int) -> list[str]:
    return [str(entry[4][0]) for entry in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]


def require_allowed(url: str, allowed: Sequence[str]) -> tuple[str, int]:
    """The URL's host and port, if `allowed` holds `host`, `host:port` or `*.domain` for them."""
    parts = urlsplit(url)
    host, port = (parts.hostname or "").rstrip("."), parts.port or (443 if parts.scheme == "https" else 80)
    for entry in (urlsplit(f"//{entry}") for entry in allowed):
        name = (entry.hostname or "").rstrip(".")
        named = host == name or (name.startswith("*.") and host.endswith(name[1:]))
        if named and entry.port in (None, port):
            return host, port
    raise InputError(
        f"The service may not call '{host}' on port {port}. Its operator must add it to SEEPAGE_ALLOWED_HOSTS."
    )


def vetted_addresses(url: str, allowed: Sequence[str], resolver: Resolver = system_resolver) -> list[tuple[str, int]]:
    """Where to connect. Connecting to these, and not to the name, leaves no time for DNS to change."""
    host, port = require_allowed(url, allowed)
    try:
        addresses = resolver(host, port)
    except (OSError, UnicodeError) as error:
        raise InputError(f"The name '{host}' does not resolve. Check the endpoint's URL.") from error
    if any(map(_is_forbidden, addresses)):
        raise InputError(f"'{host}' is a link-local, multicast or metadata address, which the service never calls.")
    return [(address, port) for address in addresses]


def _is_forbidden(text: str) -> bool:
    address = ip_address(text.partition("%")[0])
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or (ip_address(int(address) % 2**32) if address in NAT64 else address)
    return address.is_link_local or address.is_multicast or address.is_unspecified or address in METADATA
