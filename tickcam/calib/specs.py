"""Sensors as a worker needs them: every name resolved against the model, every default filled in."""

from msgspec import Struct

from tickcam.calib.intrinsics import Intrinsics
from tickcam.calib.lidars import ScanPattern, check_sweep
from tickcam.calib.noise import CameraNoise, LidarNoise
from tickcam.calib.rectification import Rectification
from tickcam.geometry.transforms import Quat, Vec3


class _Spec(Struct, frozen=True, kw_only=True):
    name: str
    entity: int  # What it rides on.
    pos: Vec3  # With the quaternion, `T_entity_sensor`; a camera's is its optical frame.
    quat_wxyz: Quat
    near_m: float
    far_m: float


class CameraSpec(_Spec, frozen=True, kw_only=True, tag="camera"):
    intrinsics: Intrinsics
    outputs: tuple[str, ...]
    readout_s: float = 0.0
    gains: Vec3 = (1.0, 1.0, 1.0)  # On linear red, green and blue: exposure times white balance.
    noise: CameraNoise | None = None
    clip_m: float | None = None  # A model's near clipping plane: what is nearer is not drawn.
    rectification: Rectification | None = None  # Of a stereo pair's camera. It is published, and not drawn.


class LidarSpec(_Spec, frozen=True, kw_only=True, tag="lidar"):
    pattern: ScanPattern
    sweep_s: float
    housing: tuple[int, ...]  # The objects that its rays pass through.
    noise: LidarNoise | None = None

    def __post_init__(self) -> None:
        check_sweep(self.pattern, self.sweep_s)  # Also when a worker decodes it.


SensorSpec = CameraSpec | LidarSpec
