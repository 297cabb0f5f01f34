"""The sensors of a robot, as a user describes them."""

import os
from collections.abc import Mapping

import numpy as np
from msgspec import Struct
from msgspec.structs import force_setattr

from tickcam.calib import fields, frames, lidars
from tickcam.calib.frames import Quat, Vec3
from tickcam.calib.intrinsics import Intrinsics
from tickcam.calib.rigfile import read_record
from tickcam.errors import InputError, suggest

OUTPUTS = ("rgb", "depth", "range")
SENSORS_MAX = 1024
NAME_LENGTH_MAX = 200
# A slower sweep would fire millions of rays and carry thousands of poses.
LIDAR_RATE_MIN_HZ = 0.5


class Mounted(Struct, frozen=True, kw_only=True):
    """Where a sensor sits: on `body` or `site`, or else in the world. x is forward, y left and z up."""

    body: str | None = None
    site: str | None = None
    pos: Vec3 = frames.ORIGIN
    rpy_deg: Vec3 | None = None
    quat_wxyz: Quat | None = None
    look_at: Vec3 | None = None  # A point, in the same frame as `pos`.
    axes: str = "body"  # "optical": the rotation given is that of z forward, x right, y down.

    def __post_init__(self) -> None:
        fields.check_name(self, "body")
        fields.check_name(self, "site")
        fields.check_vector(self, "pos", 3)
        fields.check_vector(self, "rpy_deg", 3, optional=True)
        fields.check_quat(self, "quat_wxyz", optional=True)
        fields.check_vector(self, "look_at", 3, optional=True)
        fields.check_choice(self, "axes", ("body", "optical"))
        for group in (("body", "site"), ("rpy_deg", "quat_wxyz", "look_at")):
            if len(chosen := fields.given(self, *group)) > 1:
                raise InputError(f"{type(self).__name__}: give only one of {' and '.join(chosen)}.")
        if self.look_at is not None and np.allclose(self.look_at, self.pos, rtol=0, atol=1e-9):
            raise fields.refusal(self, "look_at", "a point other than pos")


def mount_transform(sensor: Mounted) -> np.ndarray:
    """Return `T_parent_mount`, with x forward, y left and z up however the user stated it."""
    T = frames.transform_from_pose((*sensor.pos, *(sensor.quat_wxyz or frames.NO_TURN)))
    if sensor.look_at is not None:
        T[:3, :3] = frames.rotation_facing(np.subtract(sensor.look_at, sensor.pos))
        return T
    if sensor.rpy_deg is not None:
        T[:3, :3] = frames.rotation_from_rpy(sensor.rpy_deg)
    if sensor.axes == "optical":
        T[:3, :3] = T[:3, :3] @ frames.R_MOUNT_OPTICAL.T
    return T


def _check_range(sensor: "Camera | Lidar", near_m: float, far_m: float) -> None:
    if near_m >= far_m:
        raise InputError(f"{type(sensor).__name__}: near_m ({near_m:g}) must be below far_m ({far_m:g}).")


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

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_optics()
        fields.check_number(self, "rate_hz", above=0, optional=True)
        fields.check_number(self, "near_m", above=0)
        fields.check_number(self, "far_m", above=0)
        _check_range(self, self.near_m, self.far_m)
        fields.check_number(self, "latency_s", least=0)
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


class Lidar(Mounted, frozen=True, kw_only=True):
    """A lidar: a mount and a `preset`. One sweep takes one period and ends at its stamp."""

    preset: str | None = None
    rate_hz: float | None = 10.0  # None: only on `capture()`.
    near_m: float | None = None  # None: the model's own.
    far_m: float | None = None
    latency_s: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.preset is None:
            raise InputError(f"Lidar: give a preset. {suggest('', lidars.PRESETS)}")
        fields.check_choice(self, "preset", lidars.PRESETS)
        fields.check_number(self, "rate_hz", least=LIDAR_RATE_MIN_HZ, optional=True)
        fields.check_number(self, "near_m", least=0, optional=True)
        fields.check_number(self, "far_m", above=0, optional=True)
        fields.check_number(self, "latency_s", least=0)
        model = lidar_model(self)
        _check_range(self, model.near_m, model.far_m)


def lidar_model(lidar: Lidar) -> lidars.LidarModel:
    """Return the lidar's pattern and range, with the user's limits in place of the model's."""
    model = lidars.PRESETS[str(lidar.preset)]
    return lidars.LidarModel(
        model.pattern,
        near_m=model.near_m if lidar.near_m is None else lidar.near_m,
        far_m=model.far_m if lidar.far_m is None else lidar.far_m,
    )


class Rig(Struct, frozen=True, kw_only=True):
    """Sensors by name. No two share a name, since samples come back in one dictionary."""

    cameras: dict[str, Camera] = {}
    lidars: dict[str, Lidar] = {}

    def __post_init__(self) -> None:
        names: set[str] = set()
        for field, kind in (("cameras", Camera), ("lidars", Lidar)):
            sensors = getattr(self, field)
            if not isinstance(sensors, Mapping) or not all(isinstance(s, kind) for s in sensors.values()):
                raise fields.refusal(self, field, f"a dictionary of tickcam.{kind.__name__} by name")
            force_setattr(self, field, dict(sensors))
            for name in sensors:
                if not (isinstance(name, str) and 0 < len(name) <= NAME_LENGTH_MAX):
                    raise InputError(f"Rig: a name is text of 1 to {NAME_LENGTH_MAX} letters, not {name!r}.")
                if name in names:
                    raise InputError(f"Rig: two sensors are named {name!r}; rename one.")
                names.add(name)
        if len(names) > SENSORS_MAX:
            raise InputError(f"Rig: {len(names)} sensors is past the limit of {SENSORS_MAX}.")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Rig":
        """Read a rig from a YAML or JSON file with the same fields."""
        return read_record(path, cls)


def sensors_of(rig: Rig) -> dict[str, Camera | Lidar]:
    return {**rig.cameras, **rig.lidars}
