"""Writes ROS 2 messages, log records and pieces to an MCAP file. It is not thread-safe."""

import contextlib
import io
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import zstandard

from tickcam.bridges.ros import cdr
from tickcam.errors import InputError, TickcamError
from tickcam.extras import requires_extra
from tickcam.recording import records
from tickcam.scene.arrays import Buffer
from tickcam.version import __version__

with requires_extra("ros", "Recording"):
    from mcap.writer import CompressionType, Writer

CHUNK_BYTES = 4 << 20

# As Humble's rosbag2 writes it, in numbers: keep the last ten, reliable, and volatile or transient local.
_QOS = """- history: 1
  depth: 10
  reliability: 1
  durability: {durability}
  deadline: {{sec: 0, nsec: 0}}
  lifespan: {{sec: 0, nsec: 0}}
  liveliness: 1
  liveliness_lease_duration: {{sec: 0, nsec: 0}}
  avoid_ros_namespace_conventions: false"""
_TRANSIENT_LOCAL = 1
_VOLATILE = 2


class McapWriter:
    def __init__(self, path: Path, overwrite: bool) -> None:
        self._path = path
        self.now_ns = 0  # The log time of the last message.
        self._schemas: dict[str, int] = {}
        self._channels: dict[str, int] = {}
        self._stream = _open(path, overwrite)
        with self._translate_errors():
            self._writer = _start_writer(self._stream)
            self._writer.flush()

    def message(
        self, topic: str, type_name: str, payload: bytes, log_ns: int, stamp_ns: int, latched: bool = False
    ) -> None:
        self.now_ns = log_ns
        with self._translate_errors():
            if topic not in self._channels:
                self._channels[topic] = self._channel(topic, type_name, latched)
            self._writer.add_message(self._channels[topic], log_ns, payload, stamp_ns)

    def log(self, record: records.Record, log_ns: int) -> None:
        self.message(records.LOG_TOPIC, records.LOG_TYPE, records.encode(record), log_ns, log_ns)

    def piece(self, name: str, content: Buffer, log_ns: int) -> None:
        """Attachments are written ahead of the open chunk, so no record is on disk before its pieces."""
        packed = zstandard.ZstdCompressor(level=1).compress(content)
        with self._translate_errors():
            self._writer.add_attachment(0, log_ns, records.PIECE_PREFIX + name, "application/zstd", packed)

    def metadata(self, name: str, entries: dict[str, str]) -> None:
        with self._translate_errors():
            self._writer.add_metadata(name, entries)

    def flush(self) -> None:
        with self._translate_errors():
            self._writer.flush()

    def finish(self) -> None:
        with self._translate_errors():
            self._writer.finish()
            self._stream.close()

    def _abandon(self) -> None:
        with contextlib.suppress(OSError):
            self._stream.close()

    def _channel(self, topic: str, type_name: str, latched: bool) -> int:
        if type_name not in self._schemas:
            text = cdr.definition(type_name).encode()
            self._schemas[type_name] = self._writer.register_schema(type_name, "ros2msg", text)
        metadata = {
            "offered_qos_profiles": _QOS.format(durability=_TRANSIENT_LOCAL if latched else _VOLATILE),
            "topic_type_hash": cdr.type_hash(type_name),
        }
        return self._writer.register_channel(topic, "cdr", self._schemas[type_name], metadata)

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._abandon()
            raise TickcamError(
                f"Cannot write the recording {self._path}: {error.strerror}. It can be read up to its last "
                "whole chunk. Free some space, or record to another disk."
            ) from None


def _start_writer(stream: IO[bytes]) -> Writer:
    # Zstandard would make smaller files, but on depth it is no faster than a renderer.
    writer = Writer(stream, CHUNK_BYTES, CompressionType.LZ4)
    writer.start("ros2", f"tickcam {__version__}")
    writer.add_metadata(records.METADATA_NAME, {"version": str(records.FORMAT_VERSION)})
    return writer


def _is_empty_recording(path: Path) -> bool:
    """A run that fails to start leaves an empty recording, which the next attempt may overwrite."""
    empty = io.BytesIO()
    _start_writer(empty).finish()
    return path.stat().st_size <= empty.tell() and path.read_bytes() in (b"", empty.getvalue())


def _open(path: Path, overwrite: bool) -> IO[bytes]:
    try:
        if not os.path.exists(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            return path.open("wb" if overwrite else "xb")
        mode = path.stat().st_mode
        if stat.S_ISFIFO(mode):
            raise InputError(f"Cannot record to {path}, which is a pipe. Give the path of a file.")
        if stat.S_ISREG(mode) and not (overwrite or _is_empty_recording(path)):
            raise InputError(
                f"{path} exists, and is left as it is. Record to another path, or delete it first."
            )
        return path.open("wb")
    except (OSError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        reason = getattr(error, "strerror", error)
        raise InputError(f"Cannot record to {path}: {reason}. Give another path.") from None
