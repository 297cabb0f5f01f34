"""Reads a recording in the order it was written, a chunk at a time. It needs no index, which a kill loses."""

import contextlib
import io
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import msgspec
import zstandard

from tickcam.bridges.extras import needs
from tickcam.bridges.recording import records
from tickcam.bridges.recording.pieces import PIECE_BYTES_MAX, name_of
from tickcam.errors import InputError, ProtocolError, TickcamError
from tickcam.sync.messages import WorldManifest, decode

with needs("ros", "Reading a recording"):
    from mcap import records as mcap
    from mcap.data_stream import ReadDataStream
    from mcap.exceptions import McapError
    from mcap.opcode import Opcode
    from mcap.stream_reader import breakup_chunk
    from mcap.writer import MCAP0_MAGIC

_HEAD = struct.Struct("<BQ")  # Of every record: its opcode and its length.
_ATTACHMENT_TIMES_BYTES, _PIECE_HEAD_BYTES_MAX = 16, 256
# LZ4 raises RuntimeError.
_DAMAGE = (McapError, ValueError, RuntimeError, struct.error, msgspec.DecodeError, zstandard.ZstdError)


class Recording:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"A recording is given by the path of its MCAP file, not as {path!r:.80}.")
        self.path = Path(os.path.expanduser(path))
        if not os.path.isfile(self.path):
            raise InputError(f"{self.path}: there is no such file. Make one with tickcam run --record.")
        self.is_whole = False  # False if its run never closed it.
        self.share_read = 0.0
        self.dropped: dict[str, int] = {}  # By topic, as far as `log` has come.
        self._pieces: dict[str, tuple[int, int]] = {}  # Each one's offset and length.
        self._assets: dict[str, bytes] = {}
        with self._reading(), contextlib.ExitStack() as on_failure:
            self._file = on_failure.enter_context(self.path.open("rb"))
            self._size = os.fstat(self._file.fileno()).st_size
            self._survey()
            on_failure.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def log(self) -> Iterator[tuple[records.Record, dict[str, bytes]]]:
        """Yield each record from the first `World` on. An `Answer` has its messages, by output."""
        latest: dict[str, bytes] = {}  # By topic.
        has_world = False
        for topic, payload in self._messages():
            if topic != records.LOG_TOPIC:
                latest[topic] = payload
                continue
            with self._reading():
                record = records.decode(payload)
            has_world = has_world or isinstance(record, records.World)
            if isinstance(record, records.Dropped):
                self.dropped = record.counts
            elif not has_world:
                raise self.damaged("its start is missing")
            elif isinstance(record, records.Answer):
                found = {output: latest.pop(each) for output, each in record.topics.items() if each in latest}
                yield record, found
            else:
                yield record, {}
        if not has_world:
            cause = (
                "Its run recorded nothing, or its Mcap was wrapped in a function: put it in `sinks` itself."
                if self.is_whole
                else "It was cut off before its first chunk."
            )
            raise InputError(f"{self.path} holds no state to replay. {cause}")

    def blob(self, names: records.Blob) -> bytes:
        content = io.BytesIO()  # It hands its buffer over without a copy, unlike a join.
        for name in names:
            if name not in self._pieces:
                raise self.damaged(f"it lacks the attachment {records.PIECE_PREFIX}{name}")
            with self._reading():
                packed = mcap.Attachment.read(self._body(*self._pieces[name])).data
                fits = zstandard.frame_content_size(packed) <= PIECE_BYTES_MAX
                piece = zstandard.decompress(packed) if fits else b""
            if name_of(piece) != name:
                raise self.damaged(f"the attachment {records.PIECE_PREFIX}{name} does not match its name")
            content.write(piece)
        return content.getvalue()

    def manifest(self, world: records.World) -> WorldManifest:
        try:
            return decode(self.blob(world.manifest), WorldManifest)
        except ProtocolError as error:
            raise self.damaged(str(error)) from None

    def assets(self, world: records.World) -> dict[str, bytes]:
        """Those that the last call returned are not read again."""
        held = self._assets
        self._assets = {digest: held.get(digest) or self.blob(each) for digest, each in world.assets.items()}
        return self._assets

    def damaged(self, how: str) -> InputError:
        return InputError(f"{self.path} is damaged: {how}. Get a fresh copy of it, or record it again.")

    def _survey(self) -> None:
        if not MCAP0_MAGIC.startswith(start := self._file.read(len(MCAP0_MAGIC))):
            raise InputError(f"{self.path} is no MCAP file. Make one with tickcam run --record.")
        version = None
        for opcode, offset, length in self._walk() if start else ():
            if opcode == Opcode.ATTACHMENT:
                head = self._body(offset, min(length, _PIECE_HEAD_BYTES_MAX))
                head.read(_ATTACHMENT_TIMES_BYTES)
                name = head.read(head.read4()).decode(errors="replace")
                if name.startswith(records.PIECE_PREFIX):
                    self._pieces[name.removeprefix(records.PIECE_PREFIX)] = offset, length
            elif opcode == Opcode.METADATA:
                metadata = mcap.Metadata.read(self._body(offset, length))
                if metadata.name == records.METADATA_NAME:
                    version = metadata.metadata.get("version")
            self.is_whole = opcode == Opcode.DATA_END
        if version is None:
            raise InputError(
                f"{self.path} is no recording of tickcam's, or was cut off at its start. "
                "Make one with tickcam run --record."
            )
        if version != str(records.FORMAT_VERSION):
            raise InputError(
                f"{self.path} is a recording of version {version:.20}; this tickcam reads version "
                f"{records.FORMAT_VERSION}. Upgrade it."
            )

    def _walk(self) -> Iterator[tuple[int, int, int]]:
        """Yield the opcode, offset and length of each whole record of the data section."""
        end, opcode = len(MCAP0_MAGIC), -1
        while opcode != Opcode.DATA_END and end + _HEAD.size <= self._size:
            self._file.seek(end)
            opcode, length = _HEAD.unpack(self._file.read(_HEAD.size))
            end += _HEAD.size + length
            if end > self._size or not opcode:  # A power cut can leave zeros.
                break
            yield opcode, end - length, length
        if opcode != Opcode.DATA_END and self._is_closed():
            raise self.damaged("a record runs past its end")

    def _is_closed(self) -> bool:
        self._file.seek(max(self._size - len(MCAP0_MAGIC), len(MCAP0_MAGIC)))
        return self._file.read(len(MCAP0_MAGIC)) == MCAP0_MAGIC

    def _messages(self) -> Iterator[tuple[str, bytes]]:
        topics: dict[int, str] = {}
        for opcode, offset, length in self._walk():
            self.share_read = offset / self._size
            for each in self._contents(opcode, offset, length):
                if isinstance(each, mcap.Channel):
                    topics[each.id] = each.topic
                elif isinstance(each, mcap.Message) and each.channel_id in topics:
                    yield topics[each.channel_id], each.data

    def _contents(self, opcode: int, offset: int, length: int) -> list[mcap.McapRecord]:
        with self._reading():
            if opcode == Opcode.CHUNK:
                return breakup_chunk(mcap.Chunk.read(self._body(offset, length)), validate_crc=True)
            # Another tool may have written the file again without chunks.
            if opcode == Opcode.CHANNEL:
                return [mcap.Channel.read(self._body(offset, length))]
            return [mcap.Message.read(self._body(offset, length), length)] if opcode == Opcode.MESSAGE else []

    def _body(self, offset: int, length: int) -> ReadDataStream:
        self._file.seek(offset)
        return ReadDataStream(io.BytesIO(self._file.read(length)))

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except TickcamError:
            raise
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from None
        except (*_DAMAGE, OverflowError, MemoryError) as error:
            raise self.damaged(f"{error or type(error).__name__}") from None
