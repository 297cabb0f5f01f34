"""A lidar, as a user describes it."""

from tickcam.calib import fields, lidars
from tickcam.calib.mount import Mounted, check_range
from tickcam.calib.noise import LidarNoise
from tickcam.errors import InputError, suggest

# A slower sweep would fire millions of rays and carry thousands of poses.
LIDAR_RATE_MIN_HZ = 0.5


class Lidar(Mounted, frozen=True, kw_only=True):
    """A lidar: a mount and a `preset`. One sweep takes one period and ends at its stamp."""

    preset: str | None = None
    rate_hz: float | None = 10.0  # None: only on `capture()`.
    near_m: float | None = None  # None: the model's own.
    far_m: float | None = None
    latency_s: float = 0.0
    noise: LidarNoise | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.preset is None:
            raise InputError(f"Lidar: give a preset. {suggest('', lidars.PRESETS)}")
        fields.check_choice(self, "preset", lidars.PRESETS)
        fields.check_number(self, "rate_hz", least=LIDAR_RATE_MIN_HZ, optional=True)
        fields.check_number(self, "near_m", least=0, optional=True)
        fields.check_number(self, "far_m", above=0, optional=True)
        fields.check_number(self, "latency_s", least=0)
        fields.check_record(self, "noise", LidarNoise)
        model = lidar_model(self)
        check_range(self, model.near_m, model.far_m)


def lidar_model(lidar: Lidar) -> lidars.LidarModel:
    """Return the lidar's pattern and range, with the user's limits in place of the model's."""
    model = lidars.PRESETS[str(lidar.preset)]
    return lidars.LidarModel(
        model.pattern,
        near_m=model.near_m if lidar.near_m is None else lidar.near_m,
        far_m=model.far_m if lidar.far_m is None else lidar.far_m,
    )
