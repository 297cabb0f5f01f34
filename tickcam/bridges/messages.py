"""What a robot's stack is told, in no stack's encoding."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tickcam.calib.intrinsics import COEFFICIENTS, Intrinsics
from tickcam.calib.rectification import Rectification, camera_matrix, unrectified

# Velodyne's fields, which KISS-ICP, FAST-LIO and DimOS all read, with `time` moved up to be aligned.
POINT_DTYPE = np.dtype(
    {
        "names": ["x", "y", "z", "intensity", "ring", "time"],
        "formats": ["<f4", "<f4", "<f4", "<f4", "<u2", "<f4"],
        "offsets": [0, 4, 8, 12, 16, 20],
        "itemsize": 24,
    }
)
_UINT16, _FLOAT32 = 4, 7  # As sensor_msgs/PointField numbers them.
# Name, offset, datatype and count.
POINT_FIELDS = [
    (name, offset, _UINT16 if kind == np.uint16 else _FLOAT32, 1)
    for name, (kind, offset, *_) in (POINT_DTYPE.fields or {}).items()
]
NO_ESTIMATE = np.array([-1.0, *[0.0] * 8])  # The covariance that marks a field of an Imu as absent.


class ClockMsg(NamedTuple):
    """Its stamp is all that it says."""


class ImageMsg(NamedTuple):
    frame: str
    pixels: np.ndarray  # (H, W, 3) uint8 or (H, W) float32, contiguous.

    @property
    def encoding(self) -> str:
        return "rgb8" if self.pixels.ndim == 3 else "32FC1"


class CameraInfoMsg(NamedTuple):
    frame: str
    intrinsics: Intrinsics
    rectification: Rectification | None = None  # None: it is a single camera.

    def distortion(self) -> tuple[str, np.ndarray]:
        """A model that ROS lacks keeps its own name, so that no reader takes it for another."""
        lens = self.intrinsics
        model = "plumb_bob" if lens.model == "pinhole" else lens.model
        count = max(len(COEFFICIENTS[model]), len(lens.distortion))
        return model, np.array([*lens.distortion, *[0.0] * count][:count])

    def matrices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return K, R and P, each flat, row by row."""
        rectification = self.rectification or unrectified(self.intrinsics)
        return camera_matrix(self.intrinsics).ravel(), np.array(rectification.R), np.array(rectification.P)


class PointCloudMsg(NamedTuple):
    frame: str
    points: np.ndarray  # (N, 3)
    intensity: np.ndarray
    ring: np.ndarray
    time_s: np.ndarray

    def packed(self) -> np.ndarray:
        """Return the bytes of N `POINT_DTYPE`s."""
        rows = np.zeros(len(self.points), POINT_DTYPE)
        rows["x"], rows["y"], rows["z"] = self.points.T
        rows["intensity"], rows["ring"], rows["time"] = self.intensity, self.ring, self.time_s
        return rows.view(np.uint8)


class ImuMsg(NamedTuple):
    frame: str
    angular_velocity: np.ndarray
    linear_acceleration: np.ndarray


class TfEdge(NamedTuple):
    parent: str
    child: str
    pose: tuple[float, ...]  # `T_parent_child`: position, then wxyz.


class OdometryMsg(NamedTuple):
    edge: TfEdge
    twist: np.ndarray  # (2, 3) in the child's frame: linear, then angular.


class JointStateMsg(NamedTuple):
    names: list[str]
    positions: np.ndarray
    velocities: np.ndarray
    efforts: np.ndarray


@dataclass(frozen=True)
class TfMsg:
    edges: list[TfEdge]


MessageBody = (
    ClockMsg | ImageMsg | CameraInfoMsg | PointCloudMsg | ImuMsg | OdometryMsg | JointStateMsg | TfMsg
)
