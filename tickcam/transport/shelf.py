"""Shared memory on which a pool's own worker process leaves large samples, to spare them the network.

Only a note travels. As with any sample, nothing counts unless it matches the acknowledgement's checksum, so
a slot that is written over too early costs a retry and never a wrong pixel.
"""

import mmap
import os
import weakref
from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from tickcam.errors import ProtocolError
from tickcam.scene.arrays import Arrays, Buffer, unpack
from tickcam.sync.messages import CaptureId, Token, checksum

# Anything smaller goes as quickly by the network.
BYTES_MIN = 64 << 10
# Slots are kept for the worker's life, so a rare giant must not claim one.
BYTES_MAX = 64 << 20
# The first page has a byte for each slot, which is 1 from when it is filled until it has been read.
_SLOTS, _PAGE = 256, 4096

Size = Annotated[int, Meta(ge=0)]


class Shelved(Struct, frozen=True, kw_only=True):
    """Says where a part of a sample lies."""

    worker: Token
    capture: CaptureId
    kind: Literal["sample", "truth"]
    slot: Annotated[int, Meta(ge=0, lt=_SLOTS)]
    start: Size
    size: Size


class Shelf:
    """One end: the worker calls `put`, and the process that started it calls `take`."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False
        self._memory = memoryview(mmap.mmap(descriptor, 0))
        self._rooms: dict[int, range] = {}  # By slot, from the one filled longest ago.

    @classmethod
    def make(cls) -> "Shelf | None":
        """The memory has no name, so it ends with the two processes. None: this system cannot do that."""
        try:
            with open(os.memfd_create("tickcam-shelf"), "r+b") as file:
                file.truncate(_PAGE)
                return cls(os.dup(file.fileno()))
        except (AttributeError, OSError):
            return None

    def put(self, parts: Sequence[Buffer], unread_max: int) -> tuple[int, int, memoryview] | None:
        """Return the slot, where it starts and what it now holds. None: the parts must go another way."""
        size = sum(map(len, parts))
        if not BYTES_MIN <= size <= BYTES_MAX:
            return None
        # The slot that was read last is still in the cache.
        free = [slot for slot in reversed(self._rooms) if not self._memory[slot]]
        if free:
            slot = next((slot for slot in free if len(self._rooms[slot]) >= size), free[0])
        else:  # Past the number that can be awaited, the oldest is of a capture that was cancelled.
            slot = len(self._rooms) if len(self._rooms) < min(unread_max, _SLOTS) else next(iter(self._rooms))
        if len(room := self._rooms.get(slot, range(0))) < size:
            # Pages that are never written to take no memory, so leave room for scans that grow.
            room = range(len(self._memory), len(self._memory) + (2 << size.bit_length()))
            try:
                os.ftruncate(self.descriptor, room.stop)
                self._memory = memoryview(mmap.mmap(self.descriptor, 0))
            except OSError:
                return None
        self._rooms.pop(slot, None)
        self._rooms[slot], self._memory[slot], end = room, 1, room.start
        for part in parts:
            self._memory[end : end + len(part)] = part
            end += len(part)
        return slot, room.start, self._memory[room.start : end]

    def take(self, note: Shelved) -> tuple[int, Arrays]:
        """Return the checksum and copies of the arrays. Summed last, it vouches for the copies too."""
        try:
            if note.start + note.size > len(self._memory):
                self._memory = memoryview(mmap.mmap(self.descriptor, 0))
        except (OSError, ValueError) as error:
            raise ProtocolError(f"Cannot read the shared memory of worker {note.worker}: {error}") from None
        packed = self._memory[note.start : note.start + note.size]
        try:
            arrays = {name: array.copy() for name, array in unpack(packed).items()}
            return checksum(packed), arrays
        finally:
            self._memory[note.slot] = 0
