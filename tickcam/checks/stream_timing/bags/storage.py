"""Reads the topics and raw messages of one file of a bag: MCAP, SQLite or ROS 1."""

import contextlib
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import zstandard

from tickcam.checks.stream_timing.bags.paths import BagStorage, storage_of
from tickcam.errors import InputError
from tickcam.extras import requires_extra
from tickcam.recording.mcap_reader import McapReader, mcap

with requires_extra("ros", "Reading a bag"):
    from rosbags import rosbag1, rosbag2
    from rosbags.interfaces import Connection, ConnectionExtRosbag1, MessageDefinitionFormat, QosDurability

_LATCHED = re.compile(r"durability:\s*(1|transient_local)\b")
_SCHEMA_ENCODINGS = {MessageDefinitionFormat.MSG: "ros2msg", MessageDefinitionFormat.IDL: "ros2idl"}
_UNKNOWN_DEFINITIONS = "FROM message_definitions WHERE encoding NOT IN ('ros2msg', 'ros2idl')"


class BagChannel(NamedTuple):
    id: int
    topic: str
    type_name: str  # Empty with no schema.
    message_encoding: str  # As MCAP names them: "cdr", "ros1", "json" and so on.
    schema_encoding: str
    schema: bytes
    latched: bool


class BagMessage(NamedTuple):
    channel_id: int
    logged_ns: int
    payload: bytes


def records_of(path: Path, notes: list[str]) -> Iterator[BagChannel | BagMessage]:
    """Yield each channel before its messages, and add to `notes` what a reader should know."""
    with tempfile.TemporaryDirectory() as folder:
        # rosbag2 may compress a file as a whole.
        plain = _decompressed(path, Path(folder)) if path.suffix.lower() == ".zstd" else path
        storage = storage_of(plain)
        if storage is BagStorage.MCAP:
            yield from _mcap_records(plain, notes)
            return
        try:
            if storage is BagStorage.ROS1:
                yield from _rosbags_records(rosbag1.Reader(plain))
            else:
                yield from _rosbags_records(rosbag2.Reader(_readable_database(plain, Path(folder))))
        # On a damaged file, rosbags passes on whatever its parsers, decompressors and SQLite raise.
        except Exception as error:
            repair = "rosbag reindex" if storage is BagStorage.ROS1 else "sqlite3's .recover"
            raise InputError(
                f"Cannot read {path}: {str(error).rstrip('.') or type(error).__name__}. "
                f"If it is cut off or damaged, copy it again or repair it with {repair}."
            ) from None


def _decompressed(path: Path, folder: Path) -> Path:
    plain = folder / path.stem
    try:
        with zstandard.open(path) as packed, plain.open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
    except (OSError, zstandard.ZstdError) as error:
        raise InputError(f"Cannot unpack {path}: {error}. Unpack it with zstd -d.") from None
    return plain


def _mcap_records(path: Path, notes: list[str]) -> Iterator[BagChannel | BagMessage]:
    schemas: dict[int, mcap.Schema] = {}
    with McapReader(path, "Give an MCAP file, a rosbag2 folder or .db3 file, or a ROS 1 .bag.") as file:
        for each in file.contents():
            if isinstance(each, mcap.Message):
                yield BagMessage(each.channel_id, each.log_time, each.data)
            elif isinstance(each, mcap.Schema):
                schemas[each.id] = each
            elif isinstance(each, mcap.Channel):
                schema = schemas.get(each.schema_id)
                is_transient = _LATCHED.search(each.metadata.get("offered_qos_profiles", ""))
                yield BagChannel(
                    id=each.id,
                    topic=each.topic,
                    type_name=schema.name if schema else "",
                    message_encoding=each.message_encoding,
                    schema_encoding=schema.encoding if schema else "",
                    schema=schema.data if schema else b"",
                    latched=bool(is_transient) or each.metadata.get("latching") == "1",
                )
    if not file.is_complete:
        notes.append(f"{path.name} was never closed, so it is read up to its last whole chunk.")


def _rosbags_records(reader: rosbag1.Reader | rosbag2.Reader) -> Iterator[BagChannel | BagMessage]:
    with reader:
        yield from map(_channel_of, reader.connections)
        for connection, logged_ns, payload in reader.messages():
            yield BagMessage(connection.id, logged_ns, bytes(payload))


def _channel_of(connection: Connection) -> BagChannel:
    details = connection.ext
    if isinstance(details, ConnectionExtRosbag1):
        message_encoding = "ros1"
        schema_encoding = "ros1msg"
        latched = bool(details.latching)
    else:
        message_encoding = details.serialization_format
        schema_encoding = _SCHEMA_ENCODINGS.get(connection.msgdef.format, "")
        latched = any(
            each.durability is QosDurability.TRANSIENT_LOCAL for each in details.offered_qos_profiles
        )
    schema = connection.msgdef.data.encode()
    return BagChannel(
        connection.id,
        connection.topic,
        connection.msgtype,
        message_encoding,
        schema_encoding,
        schema,
        latched,
    )


def _readable_database(path: Path, folder: Path) -> Path:
    """Return a link to the database, or a repaired copy, in `folder`. The user's files are never written.

    rosbags puts the path into a URI unescaped; it ignores the write-ahead log, in which a killed recorder
    leaves its last messages; and it fails on a type whose definition the recorder could not find.
    """
    readable = folder / "readable" / "bag.db3"
    readable.parent.mkdir()
    log = path.with_name(f"{path.name}-wal")
    has_log = log.exists() and log.stat().st_size > 0
    if not (has_log or _has_unknown_definitions(path)):
        readable.symlink_to(path.absolute())
        return readable
    shutil.copyfile(path, readable)
    if has_log:
        shutil.copyfile(log, f"{readable}-wal")
    with contextlib.closing(sqlite3.connect(readable, isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode = DELETE")  # This moves the log into the database.
        if _has_unknown_definitions(readable):
            database.execute(f"DELETE {_UNKNOWN_DEFINITIONS}")
    return readable


def _has_unknown_definitions(path: Path) -> bool:
    with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as database:
        has_table = database.execute("PRAGMA table_info(message_definitions)").fetchall()
        return bool(has_table and database.execute(f"SELECT 1 {_UNKNOWN_DEFINITIONS}").fetchall())
