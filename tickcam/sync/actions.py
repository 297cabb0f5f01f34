"""What goes into the barrier, and what it asks the outside world to do."""

from dataclasses import dataclass

from tickcam.scene.arrays import Arrays, Buffer
from tickcam.sync.messages import CaptureId, SensorReady

# A sample or its truth: as it came by the network, or in arrays of its own from shared memory.
Part = Buffer | Arrays


@dataclass(frozen=True, slots=True)
class Request:
    id: CaptureId
    frame: bytes  # An encoded `WorldStateFrame` that asks for this capture alone.
    truth: bool
    timeout_s: float  # How long a worker may take over it, and how long it may find no worker.


@dataclass(frozen=True, slots=True)
class Send:
    worker: str
    request: Request


@dataclass(frozen=True, slots=True)
class Probe:
    worker: str
    id: CaptureId


@dataclass(frozen=True, slots=True)
class Evict:
    """The worker missed a deadline. Restart it, if it is ours."""

    worker: str
    reason: str


@dataclass(frozen=True, slots=True)
class Deliver:
    id: CaptureId
    sample: Part
    truth: Part | None
    ready: SensorReady
    retries: int


@dataclass(frozen=True, slots=True)
class Fail:
    id: CaptureId
    reason: str


Action = Send | Probe | Evict | Deliver | Fail
