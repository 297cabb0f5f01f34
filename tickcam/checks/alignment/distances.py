"""Measures the signed gap from collision geoms to the visible surface, by rays along their normals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tickcam.authoring.align.solids import (
    GeomSolid,
    SurfaceSamples,
    bounds_of,
    inside_other_solids,
    sample_surface,
)
from tickcam.checks.alignment.visible_surface import VisibleSurface

NEAR_REACH_M = 0.1  # Rays start this far outside a face, so that they miss most clutter.
_SAMPLES = 40_000
_DEPTH_MAX_M = 1.0  # How far into a geom a ray searches for the splat's surface.
_CLEARANCE_MIN_M = 0.0125
_CLEARANCE_STEP_M = 0.1
_UPWARD_COS = 0.7
_STEP_PER_WIDTH = 1 / 8  # Rays that are farther apart would pass either side of a table's leg.


class SurfaceGaps(NamedTuple):
    samples: SurfaceSamples  # On the geoms' exposed surface, within the capture's bounds.
    gaps_m: np.ndarray  # (N,) positive where the splat is outside the geom, negative inside, NaN if unseen.
    exposed: np.ndarray  # (count,) bool: whether any of its surface lies outside the other sampled geoms.


def measure_gaps(
    surface: VisibleSurface, solids: Sequence[GeomSolid], count: int, *, upright: bool
) -> SurfaceGaps:
    """Sample the first `count` geoms, and search for the surface from just outside each to deep inside it.

    The other geoms only hide these. `upright` says that +z is up, as in the world but not on a moving body.
    """
    bounds = surface.bounds + np.array([[-NEAR_REACH_M], [NEAR_REACH_M]])
    if not any(solid.is_plane for solid in solids[:count]):
        bounds = bounds_of(solids[:count])
    samples = sample_surface(solids[:count], bounds, _SAMPLES)
    exposed = np.bincount(samples.owners, minlength=count) > 0
    if count < len(solids):
        lifted = samples.points + _CLEARANCE_MIN_M * samples.normals
        samples = samples.where(~inside_other_solids(solids, lifted, samples.owners))
    middle = surface.bounds.mean(0)
    half = np.ptp(surface.bounds, axis=0) / 2
    slack = surface.radius_m + _DEPTH_MAX_M * abs(samples.normals)
    samples = samples.where((abs(samples.points - middle) <= half + slack).all(1))
    gaps_m = cast_for_gaps(surface, solids, samples, NEAR_REACH_M, upright=upright)
    return SurfaceGaps(samples, gaps_m, exposed)


def cast_for_gaps(
    surface: VisibleSurface,
    solids: Sequence[GeomSolid],
    samples: SurfaceSamples,
    reach_m: float,
    *,
    upright: bool,
) -> np.ndarray:
    """Return the gap at each sample, from rays that start up to `reach_m` outside the geoms."""
    if not len(samples.points):
        return np.empty(0)
    offsets = _ray_offsets(solids, samples, reach_m)
    origins = samples.points + offsets[:, None] * samples.normals
    far_m = reach_m + _DEPTH_MAX_M
    ranges = surface.cast(origins, -samples.normals, far_m).ranges_m.astype(float)
    gaps = np.where(np.isfinite(ranges) & (offsets > 0), offsets - ranges, np.nan)
    # A ray that grazes a neighbouring surface stops at an arbitrary depth. Keep a hit only if three parallel
    # rays beside it agree.
    step = max(min(surface.radius_m, NEAR_REACH_M / 4), 3 * surface.thickness_m)
    steps = np.minimum(step, _STEP_PER_WIDTH * _widths_m(solids))[samples.owners, None]
    for tangent in _tangents(samples.normals):
        beside = surface.cast(origins + steps * tangent, -samples.normals, far_m).ranges_m
        gaps[~(abs(offsets - beside - gaps) < 3 * surface.radius_m)] = np.nan
    gaps[_hit_another_face(solids, samples, gaps, upright)] = np.nan
    return gaps


def _ray_offsets(solids: Sequence[GeomSolid], samples: SurfaceSamples, reach_m: float) -> np.ndarray:
    """Return how far outside each ray starts: at most halfway to a facing geom, to avoid that one's splat."""
    clear = np.zeros(len(samples.points))
    free = np.ones(len(samples.points), bool)
    near_m = _CLEARANCE_MIN_M * np.array([1, 2, 4])
    for distance_m in (*near_m, *np.arange(_CLEARANCE_STEP_M, 2.001 * reach_m, _CLEARANCE_STEP_M)):
        free &= ~inside_other_solids(solids, samples.points + distance_m * samples.normals, samples.owners)
        clear[free] = distance_m
    return clear / 2


def _widths_m(solids: Sequence[GeomSolid]) -> np.ndarray:
    """Return the middle one of each solid's three extents, which is small for a rod but not for a board."""
    return np.array(
        [
            np.inf if solid.is_plane else np.median(np.ptp(solid.triangles.reshape(-1, 3) @ solid.R, axis=0))
            for solid in solids
        ]
    )


def _tangents(normals: np.ndarray) -> list[np.ndarray]:
    """Return three unit tangents for each normal, 120 degrees apart."""
    u = np.cross(normals, np.eye(3)[abs(normals).argmin(1)])
    u /= np.linalg.norm(u, axis=1, keepdims=True)
    return [np.cos(angle) * u + np.sin(angle) * np.cross(normals, u) for angle in np.radians([0, 120, 240])]


def _hit_another_face(
    solids: Sequence[GeomSolid], samples: SurfaceSamples, gaps: np.ndarray, upright: bool
) -> np.ndarray:
    """Return a mask of the rays that entered through an unseen face, and hit a splat nearer another face."""
    is_inside = gaps < 0
    hits = samples.points + gaps[:, None] * samples.normals
    depths = -gaps[:, None]
    test_points = [
        hits - depths * samples.normals,
        *(hits + depths / 2 * each for each in _tangents(samples.normals)),
    ]
    result = np.zeros(len(gaps), bool)
    for owner in np.unique(samples.owners[is_inside]):
        own = is_inside & (samples.owners == owner)
        result[own] = ~np.all([solids[owner].contains(points[own]) for points in test_points], axis=0)
    # A thin table top is captured from above only, so a splat just below it is that top, placed too low.
    if upright:
        result &= ~((samples.normals[:, 2] > _UPWARD_COS) & (gaps > -0.1))
    return result
