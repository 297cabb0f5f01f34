"""The short ways between a pool's process and a worker that it started: a line, and a shelf."""

import socket
from dataclasses import dataclass
from typing import NamedTuple

from tickcam.transport.ipc import Line
from tickcam.transport.shelf import Shelf


class HatchKey(NamedTuple):
    """What the worker needs to open its side."""

    line: int  # Descriptors, which it inherits.
    shelf: int
    family: str


@dataclass(frozen=True)
class Hatch:
    line: Line
    shelf: Shelf
    family: str  # How the ids of the runs behind it start.

    @classmethod
    def make(cls, family: str) -> "tuple[Hatch, HatchKey] | None":
        """Close the key's line once the worker has it. None: this system cannot do that."""
        if not (shelf := Shelf.make()):
            return None
        try:
            ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        except OSError:
            return None
        return cls(Line(ours), shelf, family), HatchKey(theirs.detach(), shelf.descriptor, family)

    @classmethod
    def open(cls, key: HatchKey) -> "Hatch":
        return cls(Line(socket.socket(fileno=key.line)), Shelf(key.shelf), key.family)
