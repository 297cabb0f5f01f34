"""The bytes of a control channel. `docs/hosting.md` describes them for other languages."""

import struct
from typing import NamedTuple

import msgspec
import numpy as np
import xxhash

from tickcam.errors import ProtocolError

MAGIC, VERSION = b"TICKCTRL", 1

# The magic, the version, the bytes of the description, and whether the host has ended.
HEADER = struct.Struct("<8sIIQ")
ENDED_AT = 16
_FRAME_HEAD = struct.Struct("<QQqqq")
_CHECKSUM = struct.Struct("<Q")


class Description(msgspec.Struct, frozen=True, kw_only=True):
    """The sizes and names of a channel, as JSON after the header."""

    nq: int
    nv: int
    nsensordata: int
    joint_names: tuple[str, ...]
    ctrl_names: tuple[str, ...]
    period_s: float


class Packet(NamedTuple):
    sequence: int  # Counts from 1, and never restarts.
    answers: int  # The sequence of the other side's packet that this one follows from.
    episode: int
    tick: int
    time_ns: int
    values: np.ndarray


class Lane:
    """Two slots, written in turn by one process.

    A packet counts only if its checksum holds. So a reader never takes half of one, whatever the order in
    which a CPU makes writes visible, and a writer that dies leaves the other slot whole.
    """

    def __init__(self, memory: memoryview, start: int, values: int) -> None:
        self._memory, self._size = memory, self.slot_bytes(values)
        self._starts = (start, start + self._size)

    @staticmethod
    def slot_bytes(values: int) -> int:
        return _FRAME_HEAD.size + 8 * values + _CHECKSUM.size

    def write(self, packet: Packet) -> None:
        body = _FRAME_HEAD.pack(*packet[:-1]) + packet.values.astype("<f8").tobytes()
        start = self._starts[packet.sequence % 2]
        self._memory[start : start + self._size] = body + _CHECKSUM.pack(xxhash.xxh3_64_intdigest(body))

    def newest(self, after: int = 0) -> Packet | None:
        """Return the latest whole packet whose sequence is above `after`."""
        found = None
        for start in self._starts:
            if _CHECKSUM.unpack_from(self._memory, start)[0] > after:
                slot = bytes(self._memory[start : start + self._size])
                body, head = slot[: -_CHECKSUM.size], _FRAME_HEAD.unpack_from(slot)
                if _CHECKSUM.pack(xxhash.xxh3_64_intdigest(body)) == slot[len(body) :] and head[0] > after:
                    values = np.frombuffer(body, "<f8", offset=_FRAME_HEAD.size).copy()
                    found, after = Packet._make((*head, values)), head[0]
        return found


def blank(description: Description) -> bytes:
    """Return a whole channel with nothing written to it yet."""
    text = msgspec.json.encode(description)
    text += b" " * (-len(text) % 8)
    slots = 2 * sum(map(Lane.slot_bytes, _value_counts(description)))
    return HEADER.pack(MAGIC, VERSION, len(text), 0) + text + bytes(slots)


def read(memory: memoryview) -> tuple[Description, Lane, Lane]:
    """Return the description, the lane of observations and the lane of actions."""
    if len(memory) < HEADER.size or memory[: len(MAGIC)] != MAGIC:
        raise ProtocolError("This is not a control channel.")
    _, version, length, _ = HEADER.unpack_from(memory)
    if version != VERSION:
        raise ProtocolError(
            f"The control channel is of version {version}, and this tickcam speaks {VERSION}. "
            "Install the same release on both sides."
        )
    start = HEADER.size + length
    try:
        description = msgspec.json.decode(bytes(memory[HEADER.size : start]), type=Description)
    except msgspec.DecodeError as error:
        raise ProtocolError(f"The control channel is damaged: {error}") from None
    observed, commanded = _value_counts(description)
    middle = start + 2 * Lane.slot_bytes(observed)
    if len(memory) != middle + 2 * Lane.slot_bytes(commanded):
        raise ProtocolError("The control channel is damaged: its size does not match its description.")
    return description, Lane(memory, start, observed), Lane(memory, middle, commanded)


def _value_counts(description: Description) -> tuple[int, int]:
    return description.nq + description.nv + description.nsensordata, len(description.ctrl_names)
