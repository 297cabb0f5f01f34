"""Loads what the timing check needs of a bag: each message's stamp and log time, but none of its data."""

import os
from array import array
from dataclasses import dataclass, field

import numpy as np
import xxhash
import zstandard

from tickcam.bridges.names import UniqueNames
from tickcam.bridges.ros.cdr import TYPES
from tickcam.checks.stream_timing.bags import headers
from tickcam.checks.stream_timing.bags.paths import files_of
from tickcam.checks.stream_timing.bags.segments import RunLog
from tickcam.checks.stream_timing.bags.storage import BagChannel, records_of
from tickcam.recording.records import LOG_TOPIC

# A detector may name a new frame in every message.
TRACKS_PER_TOPIC_MAX = 2000
MESSAGE_BYTES_MAX = 1 << 30


@dataclass(eq=False)
class StampTrack:
    """A topic's messages from one source: in one frame, for one TF edge, or of one set of joints."""

    topic: "BagTopic"
    frame: str
    part: str  # As in `HeaderStamp`.
    times: array = field(default_factory=lambda: array("q"))  # Interleaved: stamp, log time, stamp, ...

    @property
    def stamps_ns(self) -> np.ndarray:
        return np.frombuffer(self.times, np.int64)[::2]

    @property
    def logged_ns(self) -> np.ndarray:
        return np.frombuffer(self.times, np.int64)[1::2]

    @property
    def name(self) -> str:
        if self.topic.is_tf:
            return f"{self.topic.name} {self.frame} > {self.part}"
        return self.topic.name + (f" ({self.part or self.frame})" if len(self.topic.tracks) > 1 else "")


@dataclass(eq=False)
class BagTopic:
    name: str
    type_name: str  # Empty with no schema.
    is_ros: bool
    latched: bool
    read: headers.StampReader | None
    may_be_compressed: bool  # rosbag2 may compress each message.
    tracks: dict[tuple[str, str], StampTrack] = field(default_factory=dict)
    count: int = 0
    malformed: int = 0
    # It has more than `TRACKS_PER_TOPIC_MAX` sources, and the rest were skipped.
    has_too_many_tracks: bool = False

    @property
    def is_tf(self) -> bool:
        return self.type_name == TYPES["tf"]

    @property
    def is_static(self) -> bool:
        return self.is_tf and self.name.endswith("tf_static")

    def add(self, payload: bytes, logged_ns: int) -> None:
        self.count += 1
        if self.read is None:
            return
        try:
            if self.may_be_compressed and payload.startswith(zstandard.FRAME_HEADER):
                payload = _decompress(payload)
            found = self.read(payload)
        except (*headers.MALFORMED, zstandard.ZstdError):
            self.malformed += 1
            return
        for time_ns, frame, part in found:
            track = self.tracks.get((frame, part))
            if track is None:
                if len(self.tracks) == TRACKS_PER_TOPIC_MAX:
                    self.has_too_many_tracks = True
                    continue
                track = self.tracks[frame, part] = StampTrack(self, frame.lstrip("/"), part.lstrip("/"))
            track.times.extend((time_ns, min(logged_ns, 2**63 - 1)))


class BagContents:
    def __init__(self, source: str | os.PathLike[str]) -> None:
        self.files = files_of(source)
        self.notes: list[str] = []
        self.run_log = RunLog()
        self._topics: dict[tuple[str, str], BagTopic] = {}
        for path in self.files:
            channels: dict[int, BagTopic] = {}
            for record in records_of(path, self.notes):
                if isinstance(record, BagChannel):
                    channels[record.id] = self._topic(record)
                elif topic := channels.get(record.channel_id):
                    if topic.name == LOG_TOPIC:
                        self.run_log.add(record.payload)
                    else:
                        topic.add(record.payload, record.logged_ns)

    @property
    def topics(self) -> list[BagTopic]:
        return [each for each in self._topics.values() if each.name != LOG_TOPIC]

    def _topic(self, channel: BagChannel) -> BagTopic:
        name = headers.full_name(channel.type_name)
        key = (channel.topic, name)
        if key not in self._topics:
            is_cdr = channel.message_encoding == "cdr" and channel.schema_encoding != "omgidl"
            is_ros1 = channel.message_encoding == "ros1"
            read = None
            if is_cdr or is_ros1:
                read = headers.reader_for(name, channel.schema_encoding, channel.schema, is_ros1=is_ros1)
            self._topics[key] = BagTopic(
                channel.topic, name, is_cdr or is_ros1, channel.latched, read, is_cdr
            )
        return self._topics[key]


def group_identical_tracks(tracks: list[StampTrack]) -> dict[str, list[StampTrack]]:
    """Group the edges of a TF topic that have identical stamps under one name. Other tracks stay alone."""
    groups: dict[object, list[StampTrack]] = {}
    for track in tracks:
        key = (track.topic, xxhash.xxh3_128_digest(track.times)) if track.topic.is_tf else track
        groups.setdefault(key, []).append(track)
    names = UniqueNames()
    return {
        names.of(first, first.name + (f" and {len(rest)} more" if rest else "")): [first, *rest]
        for first, *rest in groups.values()
    }


def _decompress(payload: bytes) -> bytes:
    parts = []
    size = 0
    for part in zstandard.ZstdDecompressor().read_to_iter(payload):
        parts.append(part)
        size += len(part)
        if size > MESSAGE_BYTES_MAX:
            raise ValueError("too large")
    return b"".join(parts)
