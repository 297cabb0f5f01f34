"""The mount that every sensor has: its parent frame, and its pose in that frame."""

import numpy as np
from msgspec import Struct

from tickcam.calib import validation
from tickcam.errors import InputError
from tickcam.geometry import transforms
from tickcam.geometry.transforms import Quat, Vec3


class MountedSensor(Struct, frozen=True, kw_only=True):
    """A sensor fixed to `body` or `site`, or else to the world. x is forward, y left and z up."""

    body: str | None = None
    site: str | None = None
    pos: Vec3 = transforms.ORIGIN
    rpy_deg: Vec3 | None = None
    quat_wxyz: Quat | None = None
    look_at: Vec3 | None = None  # A point, in the same frame as `pos`.
    axes: str = "body"  # "optical": the rotation given is that of z forward, x right, y down.

    def __post_init__(self) -> None:
        validation.check_name(self, "body")
        validation.check_name(self, "site")
        validation.check_vector(self, "pos", 3)
        validation.check_vector(self, "rpy_deg", 3, optional=True)
        validation.check_quat(self, "quat_wxyz", optional=True)
        validation.check_vector(self, "look_at", 3, optional=True)
        validation.check_choice(self, "axes", ("body", "optical"))
        for group in (("body", "site"), ("rpy_deg", "quat_wxyz", "look_at")):
            chosen = validation.given_fields(self, *group)
            if len(chosen) > 1:
                raise InputError(f"{type(self).__name__}: give only one of {' and '.join(chosen)}.")
        if self.look_at is not None and np.allclose(self.look_at, self.pos, rtol=0, atol=1e-9):
            raise validation.field_error(self, "look_at", "a point other than pos")


def mount_transform(sensor: MountedSensor) -> np.ndarray:
    """Return `T_parent_mount`, with x forward, y left and z up however the user stated it."""
    T = transforms.transform_from_pose((*sensor.pos, *(sensor.quat_wxyz or transforms.IDENTITY_QUAT)))
    if sensor.look_at is not None:
        T[:3, :3] = transforms.rotation_facing(np.subtract(sensor.look_at, sensor.pos))
        return T
    if sensor.rpy_deg is not None:
        T[:3, :3] = transforms.rotation_from_rpy(sensor.rpy_deg)
    if sensor.axes == "optical":
        T[:3, :3] = T[:3, :3] @ transforms.R_MOUNT_OPTICAL.T
    return T


def check_range(sensor: MountedSensor, near_m: float, far_m: float) -> None:
    if near_m >= far_m:
        raise InputError(f"{type(sensor).__name__}: near_m ({near_m:g}) must be below far_m ({far_m:g}).")
