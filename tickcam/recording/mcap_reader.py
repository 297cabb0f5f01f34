"""Reads any MCAP file sequentially, a chunk at a time. It needs no index, which a killed writer omits."""

import contextlib
import io
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import msgspec
import zstandard

from tickcam.errors import InputError, TickcamError
from tickcam.extras import requires_extra

with requires_extra("ros", "Reading an MCAP file"):
    from mcap import records as mcap
    from mcap.data_stream import ReadDataStream
    from mcap.exceptions import McapError
    from mcap.opcode import Opcode
    from mcap.stream_reader import breakup_chunk
    from mcap.writer import MCAP0_MAGIC

_RECORD_HEADER = struct.Struct("<BQ")  # Opcode and length.
# LZ4 raises RuntimeError.
_DECODE_ERRORS = (McapError, ValueError, RuntimeError, struct.error, msgspec.DecodeError, zstandard.ZstdError)


class McapReader:
    def __init__(self, path: str | os.PathLike[str], advice: str) -> None:
        """`advice` ends the error for a missing or foreign file, and says how to get a proper one."""
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"A recording is given by the path of its MCAP file, not as {path!r:.80}.")
        self.path = Path(os.path.expanduser(path))
        if not os.path.isfile(self.path):
            raise InputError(f"{self.path}: there is no such file. {advice}")
        self.is_complete = False  # Whether the writer closed it. Valid once the file has been read through.
        self.fraction_read = 0.0
        with self._translate_errors():
            self._file = self.path.open("rb")
        with self._close_on_error():
            self._size = os.fstat(self._file.fileno()).st_size
            if not MCAP0_MAGIC.startswith(self._file.read(len(MCAP0_MAGIC))):
                raise InputError(f"{self.path} is no MCAP file. {advice}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def contents(self) -> Iterator[mcap.McapRecord]:
        """Yield the schemas, channels and messages."""
        for opcode, offset, length in self._scan():
            self.fraction_read = offset / self._size
            with self._translate_errors():
                found = self._parse(opcode, offset, length)
            yield from found
            del found  # Else two chunks would be in memory at once.

    def damaged(self, how: str) -> InputError:
        return InputError(f"{self.path} is damaged: {how}. Get a fresh copy of it, or record it again.")

    def _scan(self) -> Iterator[tuple[int, int, int]]:
        """Yield the opcode, offset and length of each whole record of the data section."""
        end = len(MCAP0_MAGIC)
        opcode = -1
        while opcode != Opcode.DATA_END and end + _RECORD_HEADER.size <= self._size:
            self._file.seek(end)
            opcode, length = _RECORD_HEADER.unpack(self._file.read(_RECORD_HEADER.size))
            end += _RECORD_HEADER.size + length
            if end > self._size or not opcode:  # A power cut can leave zeros.
                break
            self.is_complete |= opcode == Opcode.DATA_END
            yield opcode, end - length, length
        if opcode != Opcode.DATA_END and self._has_closing_magic():
            raise self.damaged("a record runs past its end")

    def _has_closing_magic(self) -> bool:
        self._file.seek(max(self._size - len(MCAP0_MAGIC), len(MCAP0_MAGIC)))
        return self._file.read(len(MCAP0_MAGIC)) == MCAP0_MAGIC

    def _parse(self, opcode: int, offset: int, length: int) -> list[mcap.McapRecord]:
        if opcode == Opcode.CHUNK:
            return breakup_chunk(mcap.Chunk.read(self._read_body(offset, length)), validate_crc=True)
        # Another tool may write no chunks.
        if opcode == Opcode.SCHEMA:
            return [mcap.Schema.read(self._read_body(offset, length))]
        if opcode == Opcode.CHANNEL:
            return [mcap.Channel.read(self._read_body(offset, length))]
        return (
            [mcap.Message.read(self._read_body(offset, length), length)] if opcode == Opcode.MESSAGE else []
        )

    def _read_body(self, offset: int, length: int) -> ReadDataStream:
        self._file.seek(offset)
        return ReadDataStream(io.BytesIO(self._file.read(length)))

    @contextlib.contextmanager
    def _close_on_error(self) -> Iterator[None]:
        """Close the file if the constructor fails, since the caller then has no object to close."""
        with self._translate_errors(), contextlib.ExitStack() as on_failure:
            on_failure.callback(self._file.close)
            yield
            on_failure.pop_all()

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except TickcamError:
            raise
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from None
        except (*_DECODE_ERRORS, OverflowError, MemoryError) as error:
            raise self.damaged(str(error) or type(error).__name__) from None
