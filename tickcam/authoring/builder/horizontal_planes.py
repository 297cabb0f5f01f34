"""Finds the floor, table and ceiling planes by ray casting, so they lie where depth and lidar see them."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from tickcam.authoring.builder.capture import DOWN, UP, RoomCapture, grid_points
from tickcam.errors import SceneError

_RAYS = 30_000
_HITS_MIN = 100
_FLOOR_SEARCH_M = 0.25
# A rougher floor gives a worse tilt than the table tops and walls already gave, so it sets only the height.
_FLOOR_ROUGHNESS_MAX_M = 0.01
_FLOOR_TILT_MAX = np.radians(2)  # So does one that leans more than this against them: it is flattened fog.
_PLANE_HALF_THICKNESS_M = 0.02
_SLABS_MAX = 3
_SLAB_MAX_M = 0.6
_SLAB_SHARE_MIN = 0.7  # Of the floor's area.
_TABLE_SHARE_MIN = 0.02  # Of the area that is seen from above.


class HorizontalPlane(NamedTuple):
    z: float
    points: np.ndarray  # (N, 3) ray hits on it.


def floor_points(capture: RoomCapture) -> np.ndarray:
    """Return the hits near z = 0 of rays cast down from just above it."""
    origins = grid_points(*capture.patches().bounds(), _RAYS, _FLOOR_SEARCH_M)
    points = capture.hits(origins, DOWN, 2 * _FLOOR_SEARCH_M)
    return points[points[:, 2] < 0.6 * _FLOOR_SEARCH_M]


def robust_fit(design: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the coefficients and median error of a linear fit, by IRLS.

    Tukey's biweight rejects feet, cables and reflections.
    """
    errors = z - np.median(z)
    for _ in range(20):
        sqrt_weights = np.maximum(0, 1 - (errors / (3 * np.median(np.abs(errors)) + 1e-4)) ** 2)
        coefficients = np.linalg.lstsq(design * sqrt_weights[:, None], z * sqrt_weights, rcond=None)[0]
        errors = z - design @ coefficients
    return coefficients, float(np.median(np.abs(errors)))


def onto_slab_top(capture: RoomCapture) -> RoomCapture:
    """An authored floor may be a slab, whose underside is the lowest plane. Shift its top to z = 0."""
    for _ in range(_SLABS_MAX):
        origins = grid_points(*capture.patches().bounds(), _RAYS // 10, 2 * _PLANE_HALF_THICKNESS_M)
        origins = origins[np.isfinite(capture.ranges(origins, DOWN, 4 * _PLANE_HALF_THICKNESS_M))]
        plane = _dominant_plane(capture.hits(origins, UP, _SLAB_MAX_M), _SLAB_SHARE_MIN * len(origins))
        if plane is None:
            break
        capture = capture.centered_on(plane.z * UP)
    return capture


def level_floor(capture: RoomCapture) -> RoomCapture:
    """Rotate and shift a capture whose floor is near z = 0, so that its fitted plane is exactly there."""
    for _ in range(2):
        points = floor_points(capture)
        if len(points) < _HITS_MIN:
            raise SceneError(
                "no floor was found. Name the axis that points up with --up, or capture more of the floor."
            )
        plane, error_m = robust_fit(np.column_stack([points[:, :2], np.ones(len(points))]), points[:, 2])
        if error_m > _FLOOR_ROUGHNESS_MAX_M or np.hypot(*plane[:2]) > _FLOOR_TILT_MAX:
            plane = np.r_[0, 0, robust_fit(np.ones((len(points), 1)), points[:, 2])[0]]
        tilt = Rotation.align_vectors([UP], [[-plane[0], -plane[1], 1]])[0]
        capture = capture.centered_on(plane[2] * UP).rotated(tilt.as_matrix())
    return capture


def _dominant_plane(points: np.ndarray, count_min: float) -> HorizontalPlane | None:
    """Return the plane at the commonest height, or None if fewer than `count_min` points lie on it."""
    if len(points) < _HITS_MIN:
        return None
    bins = np.round(points[:, 2] / (_PLANE_HALF_THICKNESS_M / 4)).astype(int)
    histogram = gaussian_filter1d(np.bincount(bins).astype(float), 3, mode="constant")
    z = np.argmax(histogram) * _PLANE_HALF_THICKNESS_M / 4
    inliers = points[np.abs(points[:, 2] - z) < _PLANE_HALF_THICKNESS_M]
    if len(inliers) < count_min:
        return None
    return HorizontalPlane(float(np.median(inliers[:, 2])), inliers)


def find_table(capture: RoomCapture) -> HorizontalPlane:
    """Return the largest plane that is seen from above, between the floor and the top of the room."""
    low, high = capture.patches().bounds()
    start_z = 0.75 * high[2]
    points = capture.hits(grid_points(low, high, 4 * _RAYS, start_z), DOWN, start_z + _FLOOR_SEARCH_M)
    raised = points[(points[:, 2] > 0.1 * high[2]) & (points[:, 2] < start_z - 3 * _PLANE_HALF_THICKNESS_M)]
    plane = _dominant_plane(raised, _TABLE_SHARE_MIN * len(points))
    if plane is None:
        raise SceneError("no table top was found to take the scale from. Use --of ceiling, or --length.")
    return plane


def find_ceiling(capture: RoomCapture) -> HorizontalPlane:
    """Return the largest plane that is seen from below, in the upper part of the room."""
    low, high = capture.patches().bounds()
    points = capture.hits(grid_points(low, high, _RAYS, 0.7 * high[2]), UP, high[2])
    points = points[points[:, 2] > 0.7 * high[2] + 3 * _PLANE_HALF_THICKNESS_M]
    # Shelves and lamps cover far less than the floor does.
    plane = _dominant_plane(points, 0.2 * len(floor_points(capture)))
    if plane is None:
        raise SceneError("no ceiling was found to take the scale from. Use --of table, or --length.")
    return plane
