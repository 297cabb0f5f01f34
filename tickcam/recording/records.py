"""The log that a recording keeps beside its ROS messages. docs/recordings.md states the format.

It is promised for good. A field may be added with a default; any other change needs a new `FORMAT_VERSION`,
and a reader for the old one. That holds for the protocol's messages inside it too.
"""

import struct

import msgspec
from msgspec import Struct

from tickcam.calib.noise import ImuNoise
from tickcam.scene.description import DEFAULT_GROUPS
from tickcam.sync.messages import SensorReady, WorldStateFrame

FORMAT_VERSION = 1
METADATA_NAME = "tickcam"
PIECE_PREFIX = "tickcam/"
# ROS hides a topic with a leading underscore. A standard type lets every reader of bags decode it.
LOG_TOPIC, LOG_TYPE = "/_tickcam/log", "std_msgs/msg/UInt8MultiArray"

# Little-endian CDR of that type with an empty layout, up to the length of its data.
_CDR_HEAD = struct.Struct("<4s8xI")

Blob = tuple[str, ...]  # The names of the pieces that make it up, in order.


class SensorRecord(Struct, frozen=True, kw_only=True):
    """What the manifest does not say of a sensor. It has no word of an IMU."""

    body: int
    T_entity_sensor: tuple[float, ...]  # (4, 4), row by row.
    rate_hz: float | None
    latency_s: float = 0.0
    truth: bool = False
    imu_noise: ImuNoise | None = None


class WorldRecord(Struct, frozen=True, kw_only=True, tag="world"):
    """The world was read, for a new episode or by `refresh()`."""

    episode: int
    starts_episode: bool
    seed: int
    offset_ns: int  # The ROS stamp of the episode's tick 0.
    manifest: Blob
    assets: dict[str, Blob]  # By SHA-256.
    sensors: dict[str, SensorRecord]
    rates_hz: dict[str, float] = {}  # Of "clock", "tf", "odom" and "joint_states".
    hidden: tuple[str, ...] = ()  # The scene's `hide`.
    shown: tuple[str, ...] = ()  # The scene's `show`.
    groups: tuple[int, ...] = DEFAULT_GROUPS  # The geom groups that were drawn.
    sites: tuple[int | str, ...] = ()  # The scene's `sites`.
    site_objects: tuple[int, ...] = ()  # Those of the manifest's geoms that are sites.
    has_tendons: bool = False  # False: the manifest holds no tendon, whatever the model and `hidden` say.
    model: Blob  # An MJB file.
    mujoco: str  # The one version that loads it.
    layout: dict[str, int]  # The parts of a `StateRecord`, in order, and how many values each has.


class StateRecord(Struct, frozen=True, kw_only=True, tag="state"):
    tick: int
    values: bytes  # Little-endian float64.
    ticked: bool = True  # False if it was seen by `capture()` or `refresh()`, and not by `tick()`.
    imus: tuple[
        str, ...
    ] = ()  # Those read on this state other than by their rate. They have no `RequestRecord`.


class RequestRecord(Struct, frozen=True, kw_only=True, tag="request"):
    frame: WorldStateFrame
    lockstep: bool = False  # If so, only the end of its episode excuses a missing answer.


class AnswerRecord(Struct, frozen=True, kw_only=True, tag="answer"):
    """A rendered sample was handed over. Its messages come just before."""

    ready: SensorReady
    topics: dict[str, str]  # By output, or "points". It lacks any whose message was left out.


class DroppedRecord(Struct, frozen=True, kw_only=True, tag="dropped"):
    counts: dict[str, int]  # By topic, since the start.


Record = WorldRecord | StateRecord | RequestRecord | AnswerRecord | DroppedRecord

_ENCODER, _DECODER = msgspec.msgpack.Encoder(), msgspec.msgpack.Decoder(Record)


def encode(record: Record) -> bytes:
    content = _ENCODER.encode(record)
    return _CDR_HEAD.pack(b"\0\1\0\0", len(content)) + content


def decode(message: bytes) -> Record:
    length = _CDR_HEAD.unpack_from(message)[1]
    return _DECODER.decode(memoryview(message)[_CDR_HEAD.size :][:length])
