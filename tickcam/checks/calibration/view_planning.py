"""Chooses a target's size and distance for a camera, and poses that spread it over the whole image."""

import itertools
from collections.abc import Iterable

import numpy as np
from scipy.spatial.transform import Rotation

from tickcam.calib.camera import Camera
from tickcam.calib.intrinsics import Intrinsics
from tickcam.calib.lens import Lens, lens_of
from tickcam.checks.calibration.charuco import CharucoTarget
from tickcam.geometry import transforms

SIDE_MIN_PX = 120

_DISTANCE_M = 0.6
_FOR_LIDAR_MAX_M = 2.0  # Further away, a few millimetres of a mount would hardly show.
_SQUARE_MIN_PX = 24  # The smallest at which markers can be decoded.
_SQUARE_MAX_RAD = 0.13  # A flat target is of little use past some 60 degrees across.
_TILT_DEG = 30
_GAMMA = 2.2  # Exposure scales linear light, and sRGB is about this root of that.
# Where the target is centred, as shares of the image's width and height.
_AIMS = tuple(itertools.product((0.14, 0.38, 0.62, 0.86), (0.16, 0.5, 0.84)))
_INSET_SQUARES = 2  # From the image's border, so that a small image still holds several markers.
# Where a lens compresses its image more than this, or has no rays, the target is moved towards the centre.
_COMPRESSION_MAX = 2.0


def choose_distance(camera: Camera, lidar_needs_m: Iterable[float]) -> float:
    """`lidar_needs_m` holds each lidar's least distance from the camera at which it sees the target."""
    for_lidars = [need for need in lidar_needs_m if need <= _FOR_LIDAR_MAX_M]
    wanted = max(_DISTANCE_M, 2 * camera.near_m, *for_lidars)
    return min(wanted, max(camera.far_m / 1.5, (camera.near_m + camera.far_m) / 2))


def choose_target(camera: Camera, intrinsics: Intrinsics, distance_m: float) -> CharucoTarget:
    side = min(intrinsics.width, intrinsics.height)
    focal = _pixels_per_radian(lens_of(intrinsics), np.array([intrinsics.cx, intrinsics.cy]))
    square_px = max(_SQUARE_MIN_PX, min(side / 11, focal * _SQUARE_MAX_RAD))
    rows = 7 if 10 * square_px < side else 5
    gain = max(2**camera.exposure_ev * max(camera.white_balance), 1)
    return CharucoTarget(
        columns=rows + 2,
        rows=rows,
        square_m=square_px / focal * distance_m,
        square_px=square_px,
        brightness=gain ** (-1 / _GAMMA),
    )


def choose_poses(intrinsics: Intrinsics, target: CharucoTarget, distance_m: float) -> list[np.ndarray]:
    """Return each `T_target_camera`. Hand-eye calibration needs rotations about several axes."""
    lens = lens_of(intrinsics)
    center = np.array([intrinsics.cx, intrinsics.cy])
    poses = []
    focal = _pixels_per_radian(lens, center)
    size = np.array([intrinsics.width, intrinsics.height])
    inset = _INSET_SQUARES * target.square_px
    for number, aim in enumerate(_AIMS):
        wanted = np.clip(aim * size, inset, size - inset)
        for share in np.linspace(1, 0, 21):
            pixel = center + share * (wanted - center)
            local_focal = _pixels_per_radian(lens, pixel)
            if local_focal * _COMPRESSION_MAX >= focal:
                break
        ray = lens.unproject(pixel)
        heading = 2.4 * number  # Steps of the golden angle never repeat.
        facing, _ = Rotation.align_vectors([ray], [(0, 0, 1)])
        tilt = Rotation.from_rotvec(np.radians(_TILT_DEG) * np.array([np.cos(heading), np.sin(heading), 0]))
        roll = Rotation.from_rotvec((0, 0, 0.5 * np.sin(1.0 + 1.7 * number)))
        T_camera_target = np.eye(4)
        T_camera_target[:3, :3] = (facing * tilt * roll).as_matrix()
        T_camera_target[:3, 3] = ray * distance_m * min(local_focal / focal, 1.3)
        poses.append(transforms.invert(T_camera_target))
    return poses


def _pixels_per_radian(lens: Lens, pixel: np.ndarray) -> float:
    """Return the lens's least magnification at a pixel, over all directions; 0 where it has no rays."""
    rays = lens.unproject(pixel + np.array([(0, 0), (0.1, 0), (0, 0.1)]))
    return float(0.1 / np.linalg.norm(rays[1:] - rays[0], 2)) if np.isfinite(rays).all() else 0.0
