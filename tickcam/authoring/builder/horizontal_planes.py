"""Level surfaces, measured by rays so that they lie where depth and lidar see them."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from tickcam.authoring.builder.capture import DOWN, UP, SplatCapture, grid_points
from tickcam.authoring.builder.patches import surface_patches
from tickcam.errors import SceneError

_RAYS, _HITS_MIN = 30_000, 100
_FLOOR_SEARCH_M = 0.25
# A rougher floor tells the tilt less well than the table tops and walls that set it before.
_FLOOR_ROUGHNESS_MAX_M = 0.01
_PLANE_HALF_THICKNESS_M = 0.02  # Half the thickness of one level surface.
_TABLE_SHARE_MIN = 0.02  # Of the area of floor that is seen.


class HorizontalPlane(NamedTuple):
    z: float
    points: np.ndarray  # (N, 3): where rays met it.


def floor_points(capture: SplatCapture) -> np.ndarray:
    """Return what rays meet near z = 0, from just above."""
    origins = grid_points(*surface_patches(capture).bounds(), _RAYS, _FLOOR_SEARCH_M)
    points = capture.hits(origins, DOWN, 2 * _FLOOR_SEARCH_M)
    return points[points[:, 2] < 0.6 * _FLOOR_SEARCH_M]


def _robust_fit(terms: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, float]:
    """Return a linear fit and its median error. Tukey's weights leave out feet, cables and reflections."""
    errors = z - np.median(z)
    for _ in range(20):
        roots = np.maximum(0, 1 - (errors / (3 * np.median(np.abs(errors)) + 1e-4)) ** 2)
        factors = np.linalg.lstsq(terms * roots[:, None], z * roots, rcond=None)[0]
        errors = z - terms @ factors
    return factors, float(np.median(np.abs(errors)))


def level_floor(capture: SplatCapture) -> SplatCapture:
    """Tilt and lift a capture whose floor is near z = 0, so that the floor's best plane is exactly that."""
    for _ in range(2):
        if len(points := floor_points(capture)) < _HITS_MIN:
            raise SceneError(
                "no floor was found. Name the axis that points up with --up, or capture more of the floor."
            )
        plane, error_m = _robust_fit(np.column_stack([points[:, :2], np.ones(len(points))]), points[:, 2])
        if error_m > _FLOOR_ROUGHNESS_MAX_M:
            plane = np.r_[0, 0, _robust_fit(np.ones((len(points), 1)), points[:, 2])[0]]
        tilt = Rotation.align_vectors([UP], [[-plane[0], -plane[1], 1]])[0]
        capture = capture.centred_on(plane[2] * UP).rotated(tilt.as_matrix())
    return capture


def _dominant_plane(points: np.ndarray) -> HorizontalPlane:
    bins = np.round(points[:, 2] / (_PLANE_HALF_THICKNESS_M / 4)).astype(int)
    z = (
        np.argmax(gaussian_filter1d(np.bincount(bins).astype(float), 3, mode="constant"))
        * _PLANE_HALF_THICKNESS_M
        / 4
    )
    on_it = points[np.abs(points[:, 2] - z) < _PLANE_HALF_THICKNESS_M]
    return HorizontalPlane(float(np.median(on_it[:, 2])), on_it)


def find_table(capture: SplatCapture) -> HorizontalPlane:
    """Return the largest level that is seen from above, between the floor and the top of the room."""
    low, high = surface_patches(capture).bounds()
    start_z = 0.75 * high[2]
    points = capture.hits(grid_points(low, high, 4 * _RAYS, start_z), DOWN, start_z + _FLOOR_SEARCH_M)
    raised = points[(points[:, 2] > 0.1 * high[2]) & (points[:, 2] < start_z - 3 * _PLANE_HALF_THICKNESS_M)]
    if len(raised) < _HITS_MIN or len((level := _dominant_plane(raised)).points) < _TABLE_SHARE_MIN * len(
        points
    ):
        raise SceneError("no table top was found to take the scale from. Use --of ceiling, or --length.")
    return level


def find_ceiling(capture: SplatCapture) -> HorizontalPlane:
    """Return the largest level that is seen from below, in the upper part of the room."""
    low, high = surface_patches(capture).bounds()
    points = capture.hits(grid_points(low, high, _RAYS, 0.7 * high[2]), UP, high[2])
    points = points[points[:, 2] > 0.7 * high[2] + 3 * _PLANE_HALF_THICKNESS_M]
    # Shelves and lamps cover far less than the floor does.
    if len(points) < _HITS_MIN or len((level := _dominant_plane(points)).points) < 0.2 * len(
        floor_points(capture)
    ):
        raise SceneError("no ceiling was found to take the scale from. Use --of table, or --length.")
    return level
