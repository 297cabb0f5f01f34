"""Zenoh's endpoints, such as `tcp/sim-host:7447`, and the addresses in them."""

import ipaddress
import re
import socket
from typing import NamedTuple, Self

from tickcam.errors import InputError, WorkerError

LOOPBACK = "tcp/127.0.0.1:0"


class Endpoint(NamedTuple):
    scheme: str
    host: str  # An IPv6 address is in brackets.
    port: int
    options: str = ""  # From the first `?` or `#` on.

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = re.fullmatch(r"(tcp|tls|quic)/([^/?#]+):(\d{1,5})([?#].*)?", str(text))
        if not parts or int(parts[3]) > 65535:
            raise InputError(f"{text!r} is no endpoint; write tcp/HOST:PORT, or tls/ or quic/ likewise.")
        return cls(parts[1], parts[2], int(parts[3]), parts[4] or "")

    @property
    def is_wildcard(self) -> bool:
        """Whether it stands for every interface."""
        return self.host in ("0.0.0.0", "[::]")

    def __str__(self) -> str:
        return f"{self.scheme}/{self.host}:{self.port}{self.options}"


def is_loopback(host: str) -> bool:
    """Tell by its spelling alone, since looking a name up would itself reach beyond loopback."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def resolves_to_loopback(host: str) -> bool:
    """A name that cannot be looked up counts as loopback, which allows the least."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), None)
    except OSError:
        return True
    return all(is_loopback(str(address[0])) for *_, address in found)


def local_address_towards(peer: Endpoint) -> str:
    """Return this host's address on the interface that leads to `peer`. Nothing is sent."""
    try:
        family, *_, address = socket.getaddrinfo(peer.host.strip("[]"), peer.port)[0]
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(address)
            own = probe.getsockname()[0]
    except OSError as error:
        raise WorkerError(f"Cannot tell which address faces {peer.host} ({error}); name it.") from None
    return f"[{own}]" if family == socket.AF_INET6 else own


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
