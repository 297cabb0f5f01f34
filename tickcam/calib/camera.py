"""A camera, as a user describes it."""

import numpy as np
from msgspec.structs import force_setattr

from tickcam.calib import fields, frames
from tickcam.calib.frames import Vec3
from tickcam.calib.intrinsics import Intrinsics, resized
from tickcam.calib.mount import Mounted, check_range
from tickcam.calib.noise import CameraNoise
from tickcam.errors import InputError, suggest

OUTPUTS = ("rgb", "depth", "range")
READOUT_S_MAX = 1.0


class Camera(Mounted, frozen=True, kw_only=True):
    """A camera: a mount with `intrinsics`, or `mjcf`, the name of a camera of the model."""

    intrinsics: Intrinsics | None = None
    mjcf: str | None = None
    size: tuple[int, int] | None = None  # (width, height) to rescale to.
    rate_hz: float | None = 30.0  # None: only on `capture()`.
    outputs: tuple[str, ...] = ("rgb", "depth")
    near_m: float = 0.05
    far_m: float = 1000.0
    latency_s: float = 0.0
    readout_s: float = 0.0  # Of a rolling shutter: from the top row to the bottom one, which is at the stamp.
    exposure_ev: float = 0.0  # In stops: 1 doubles the light.
    white_balance: Vec3 = (1.0, 1.0, 1.0)  # Gains on the light of red, green and blue.
    noise: CameraNoise | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_optics()
        fields.check_number(self, "rate_hz", above=0, optional=True)
        fields.check_number(self, "near_m", above=0)
        fields.check_number(self, "far_m", above=0)
        check_range(self, self.near_m, self.far_m)
        fields.check_number(self, "latency_s", least=0)
        fields.check_number(self, "readout_s", least=0)
        if self.readout_s > READOUT_S_MAX:
            raise fields.refusal(self, "readout_s", f"at most {READOUT_S_MAX:g}; it is in seconds")
        fields.check_number(self, "exposure_ev")
        if abs(self.exposure_ev) > 20:
            raise fields.refusal(self, "exposure_ev", "from -20 to 20")
        fields.check_vector(self, "white_balance", 3)
        if min(self.white_balance) < 0:
            raise fields.refusal(self, "white_balance", "three gains of 0 or more")
        fields.check_record(self, "noise", CameraNoise)
        fields.check_names(self, "outputs")
        if not self.outputs:
            raise fields.refusal(self, "outputs", f"one or more of {OUTPUTS}")
        for output in self.outputs:
            if output not in OUTPUTS:
                raise InputError(f"Camera: unknown output {output!r}. {suggest(output, OUTPUTS)}")

    def _check_optics(self) -> None:
        fields.check_name(self, "mjcf")
        if len(fields.given(self, "intrinsics", "mjcf")) != 1:
            raise InputError("Camera: give either intrinsics, or mjcf with the name of a model's camera.")
        if not isinstance(self.intrinsics, Intrinsics | None):
            raise fields.refusal(self, "intrinsics", "a tickcam.Intrinsics")
        mounted = fields.given(self, "body", "site", "rpy_deg", "quat_wxyz", "look_at") or any(self.pos)
        if self.mjcf is not None and mounted:
            raise InputError(f"Camera: mjcf={self.mjcf!r} takes its mount from the model; give no other.")
        fields.check_vector(self, "size", 2, optional=True)
        if self.size is not None:
            if any(side < 1 or side != int(side) for side in self.size):
                raise fields.refusal(self, "size", "(width, height) in whole pixels")
            force_setattr(self, "size", tuple(map(int, self.size)))


def optics_of(name: str, camera: Camera) -> tuple[Intrinsics, np.ndarray]:
    """Return the intrinsics and `T_mount_optical` of a rig's camera that is not one of the model's."""
    assert camera.intrinsics
    T_mount_optical = np.eye(4)
    T_mount_optical[:3, :3] = frames.R_MOUNT_OPTICAL
    return resized(camera.intrinsics, *camera.size) if camera.size else camera.intrinsics, T_mount_optical
