"""Fits a pinhole to one tile of a lens's image."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

SLOPE_MAX = 4.0  # No face reaches farther from its own axis, as a tangent.
# Faces match the image's resolution up to the first angle from the camera's axis. From the second on they may
# fall to a share of it, as real lenses do.
SHARP_DEG, SOFT_DEG, SOFT_SHARE = 15, 35, 0.8
# Where a tile is magnified more than this over its median, and more than the image's centre, it may be soft.
MAGNIFICATION_MAX = 1.3
SQUEEZE_MAX = 2.5  # The colour filter averages up to about this many of a face's pixels along each axis.
_PROBES_PER_SIDE = 13
_OVERSCAN_MAX = 16
_TIE_BREAKERS = np.array([[0, 0, 1e-9], [1e-9, 1e-12, 0]])  # Give a direction to sums that come to nothing.


class Tile(NamedTuple):
    left: int
    right: int  # Past the last column.
    top: int
    bottom: int

    @property
    def area(self) -> int:
        return (self.right - self.left) * (self.bottom - self.top)


@dataclass(frozen=True)
class Fit:
    """A pinhole that is as sharp as the tile, and no sharper."""

    R_face_camera: np.ndarray
    focals: np.ndarray  # (fx, fy)
    extent: np.ndarray  # Its width and height, in focal lengths.
    squeezed: float  # About how many of the tile's pixels would alias.
    cosine_min: float  # Of the widest angle from its axis.


def fit(rays: np.ndarray, tile: Tile, axial_focals: np.ndarray, aimed: bool, thorough: bool) -> Fit | None:
    """Aim at the tile, or along the camera's axis. Unless `thorough`, a valid sliver may be missed."""
    rows, columns = _probes(rays, tile, thorough)
    if not len(rows):
        return None
    # Each probe's ray, and those of its neighbours to the right and below.
    triples = rays[[rows, rows, rows + 1], :, [columns, columns + 1, columns]].astype(np.float64)
    R_face_camera = _aim(triples) if aimed else np.eye(3)
    turned = triples @ R_face_camera.T
    slopes = turned[..., :2] / np.maximum(turned[..., 2:], 1e-3)
    right, down = slopes[1:] - slopes[0]
    with np.errstate(all="ignore"):
        determinants = np.abs(right[:, 0] * down[:, 1] - right[:, 1] * down[:, 0])
        steps = np.hypot(right, down)
        wanted = steps[:, ::-1] / determinants[:, None]  # The focal lengths at which pixels match in size.
    wanted *= np.interp(-triples[0, :, 2:], -np.cos(np.radians([SHARP_DEG, SOFT_DEG])), [1, SOFT_SHARE])
    wanted = np.sort(wanted[np.isfinite(wanted).all(axis=1)], axis=0)
    focals = axial_focals
    if len(wanted):
        focals = np.minimum(wanted[-1], np.maximum(focals, MAGNIFICATION_MAX * wanted[len(wanted) // 2]))
    area = min(len(rows) / _PROBES_PER_SIDE**2, 1) * tile.area
    extent = np.ptp(slopes[0].clip(-SLOPE_MAX, SLOPE_MAX), axis=0)
    return Fit(
        R_face_camera=R_face_camera,
        focals=focals / np.sqrt(max(np.prod(extent * focals) / (_OVERSCAN_MAX * tile.area), 1)),
        extent=extent,
        squeezed=area * float((steps * focals > SQUEEZE_MAX).any(axis=1).mean()),
        cosine_min=float(turned[0, :, 2].min()),
    )


def _probes(rays: np.ndarray, tile: Tile, thorough: bool) -> tuple[np.ndarray, np.ndarray]:
    shares = np.linspace(0, 1, _PROBES_PER_SIDE)
    rows = (tile.top + shares * (tile.bottom - 1 - tile.top) + 0.5).astype(np.intp)
    columns = (tile.left + shares * (tile.right - 1 - tile.left) + 0.5).astype(np.intp)
    down, across = np.nonzero(np.isfinite(rays[rows[:, None], 0, columns]))
    if len(down) >= _PROBES_PER_SIDE or not thorough:
        return rows[down], columns[across]
    down, across = np.nonzero(np.isfinite(rays[tile.top : tile.bottom, 0, tile.left : tile.right]))
    return tile.top + down, tile.left + across


def _aim(triples: np.ndarray) -> np.ndarray:
    """Look at the middle of the rays, with x along the image's rows."""
    z = _unit(triples[0].sum(axis=0) + _TIE_BREAKERS[0])
    along = np.nansum(triples[1] - triples[0], axis=0) + _TIE_BREAKERS[1]
    x = _unit(along - (along @ z) * z)
    return np.array([x, np.cross(z, x), z])


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.sqrt(vector @ vector)


def row_bounds(rays: np.ndarray, tile: Tile, R_face_camera: np.ndarray) -> np.ndarray:
    """Return the (rows, 2, 2) least and greatest (x / z, y / z) in each row; NaN for a row with no rays."""
    bounds, R = np.empty((tile.bottom - tile.top, 2, 2)), R_face_camera.astype(np.float32)
    rays = rays[tile.top : tile.bottom, :, tile.left : tile.right]
    for row in range(0, len(rays), 16):  # A few at a time keep the temporaries in cache.
        turned = R @ rays[row : row + 16]
        slopes = turned[:, :2] / np.maximum(turned[:, 2:], 1e-9)
        bounds[row : row + 16, 0] = np.fmin.reduce(slopes, axis=2)
        bounds[row : row + 16, 1] = np.fmax.reduce(slopes, axis=2)
    return bounds
