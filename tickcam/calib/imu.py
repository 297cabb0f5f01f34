"""`Imu`, the user's description of an inertial measurement unit."""

from tickcam.calib import validation
from tickcam.calib.mount import MountedSensor
from tickcam.calib.noise import ImuNoise


class Imu(MountedSensor, frozen=True, kw_only=True):
    """An accelerometer and a gyroscope at a mount. They are read in the physics process, with no worker."""

    rate_hz: float | None = 200.0  # None: only on `capture()`.
    noise: ImuNoise | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.check_number(self, "rate_hz", above=0, optional=True)
        validation.check_record(self, "noise", ImuNoise)
