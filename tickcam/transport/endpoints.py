"""Network endpoints in Zenoh's notation. Importing this module does not import Zenoh."""

import os
import re
import socket
from collections.abc import Mapping
from typing import Any

from tickcam.errors import InputError

ZenohConfig = str | os.PathLike[str] | Mapping[str, Any] | None  # A JSON5 file, or its content.

LOOPBACK = "tcp/127.0.0.1:0"


def split_endpoint(endpoint: str) -> tuple[str, str, int, str]:
    """Return the scheme, the host, the port, and any options that follow."""
    parts = re.fullmatch(r"(tcp|tls|quic)/([^/?#]+):(\d{1,5})([?#].*)?", str(endpoint))
    if not parts or int(parts[3]) > 65535:
        raise InputError(f"{endpoint!r} is no endpoint; write tcp/HOST:PORT, or tls/ or quic/ likewise.")
    return parts[1], parts[2], int(parts[3]), parts[4] or ""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
