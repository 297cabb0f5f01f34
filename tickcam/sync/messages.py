"""Every message on the wire, as MessagePack maps. Decoders ignore fields that they do not know."""

import functools
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np
import xxhash
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from tickcam.calib.frames import Motion
from tickcam.calib.specs import SensorSpec
from tickcam.errors import ProtocolError
from tickcam.scene.arrays import Buffer
from tickcam.scene.assets import digest_of
from tickcam.scene.world import World

M = TypeVar("M", bound=Struct)

PROTOCOL_VERSION = 1
# A frame with a sweep's history for 5,000 bodies takes 36 MB; a manifest of 100,000 geoms takes 25 MB.
MESSAGE_BYTES_MAX = 64 << 20
# The largest image, with every output, takes 704 MB.
SAMPLE_BYTES_MAX = 1 << 30
ASSET_CHUNK_BYTES = 8 << 20
# The most Gaussians that a file may hold, at SH degree 3, take 22 GB.
ASSET_BYTES_MAX = 32 << 30

# Names that become part of a key or a file's name can hold no separator or wildcard.
Token = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_][A-Za-z0-9_.-]{0,79}\Z")]
Digest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]

Phase = Literal["idle", "loading", "compiling", "rendering"]

_POSE_BYTES = 7 * 8


class WorldManifest(World, frozen=True, kw_only=True):
    """All that stays the same from frame to frame."""

    protocol: int
    run_id: Token
    scene_revision: Digest
    timestep_s: float
    sensors: tuple[SensorSpec, ...]


class Capture(Struct, frozen=True, kw_only=True):
    sensor: str
    sequence: int
    seed: Annotated[int, Meta(ge=0)] = 0
    truth: bool = False


class WorldStateFrame(Struct, frozen=True, kw_only=True):
    """One instant, and what to capture at it. With the manifest it decides every byte of the samples."""

    run_id: Token
    episode: int
    tick: int
    time_ns: int
    scene_revision: Digest
    poses: bytes  # (entities, 7) little-endian float64.
    history_ns: tuple[int, ...] = ()  # Earlier instants, ascending.
    history: bytes = b""  # (instants, entities, 7): the poses at those.
    surfaces: tuple[bytes, ...] = ()  # A mesh for each of the manifest's deformables.
    captures: tuple[Capture, ...]

    def __post_init__(self) -> None:
        if not self.poses or len(self.poses) % _POSE_BYTES:
            raise ValueError("poses must be rows of seven float64")
        if len(self.history) != len(self.history_ns) * len(self.poses):
            raise ValueError("history must hold every entity's pose at each of history_ns")
        if any(a >= b for a, b in zip(self.history_ns, (*self.history_ns[1:], self.time_ns), strict=False)):
            raise ValueError("history_ns must ascend and end before time_ns")


class CaptureId(Struct, frozen=True, kw_only=True):
    """Names one sample among all that any run will ever ask for."""

    run_id: Token
    episode: int
    tick: int
    sensor: str
    sequence: int


class Renderer(Struct, frozen=True, kw_only=True):
    """What decides the bytes of a sample, apart from its frame."""

    name: str
    version: str
    backends: str
    hardware: str


class WorkerInfo(Struct, frozen=True, kw_only=True):
    """What a worker says of itself in its liveliness token. Every protocol version keeps this form."""

    protocol: int
    renderer: Renderer
    # One capture renders while the next travels; more would only keep work from a worker that is free.
    window: Annotated[int, Meta(ge=1, le=256)] = 2
    notice: str = ""  # What a person should know, such as why a GPU goes unused.


class SensorReady(Struct, frozen=True, kw_only=True):
    """Follows a sample, or says why there is none."""

    run_id: Token
    sensor: str
    episode: int
    source_tick: int
    sequence: int
    worker: Token
    renderer: Renderer
    error: str | None = None
    transient: bool = False  # The error came from the network, so another try may succeed.
    checksum: int = 0
    truth_checksum: int | None = None
    render_ns: int = 0


class WorkerStatus(Struct, frozen=True, kw_only=True):
    """Answers a probe about a capture that is taking a while."""

    worker: Token
    capture: CaptureId
    held: bool  # False: it never arrived, or has been answered.
    phase: Phase
    phase_ns: int  # How long the worker has been at its present step, for whichever capture.


_ENCODER = msgspec.msgpack.Encoder()
_decoder = functools.cache(msgspec.msgpack.Decoder)


def encode(message: Struct) -> bytes:
    return _ENCODER.encode(message)


def decode(payload: Buffer, kind: type[M]) -> M:
    if len(payload) > MESSAGE_BYTES_MAX:
        raise ProtocolError(f"A {kind.__name__} is past the limit of {MESSAGE_BYTES_MAX >> 20} MB.")
    try:
        return _decoder(kind).decode(payload)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise ProtocolError(f"Malformed {kind.__name__}: {error}") from None


def checksum(payload: Buffer) -> int:
    return xxhash.xxh3_64_intdigest(payload)


def make_manifest(
    world: World, sensors: tuple[SensorSpec, ...], *, timestep_s: float, run_id: str
) -> WorldManifest:
    """The revision leaves the run out, so that a worker loads a scene once for all runs that show it."""
    content = WorldManifest(
        **asdict(world),
        protocol=PROTOCOL_VERSION,
        run_id="",
        scene_revision="",
        timestep_s=timestep_s,
        sensors=sensors,
    )
    return replace(content, run_id=run_id, scene_revision=digest_of(encode(content)))


def capture_id(frame: WorldStateFrame, capture: Capture) -> CaptureId:
    return CaptureId(
        run_id=frame.run_id,
        episode=frame.episode,
        tick=frame.tick,
        sensor=capture.sensor,
        sequence=capture.sequence,
    )


def ready_for(id: CaptureId, **outcome: Any) -> SensorReady:
    return SensorReady(
        run_id=id.run_id,
        sensor=id.sensor,
        episode=id.episode,
        source_tick=id.tick,
        sequence=id.sequence,
        **outcome,
    )


def acknowledged(ready: SensorReady) -> CaptureId:
    return CaptureId(
        run_id=ready.run_id,
        episode=ready.episode,
        tick=ready.source_tick,
        sensor=ready.sensor,
        sequence=ready.sequence,
    )


def motion_of(frame: WorldStateFrame) -> Motion:
    times_ns = np.array([*frame.history_ns, frame.time_ns], np.float64)
    poses = np.frombuffer(bytearray(frame.history + frame.poses), "<f8").reshape(len(times_ns), -1, 7)
    if not (np.isfinite(poses).all() and poses[..., 3:].any(axis=-1).all()):
        raise ProtocolError("A frame's poses must be finite, with no zero quaternion.")
    return Motion((times_ns - frame.time_ns) / 1e9, poses)
