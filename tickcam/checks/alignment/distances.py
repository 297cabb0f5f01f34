"""Measures how far a splat's surface stands from collision geoms, with a lidar's rays along their normals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tickcam.authoring.align.solids import (
    GeomSolid,
    SurfaceSamples,
    bounds_of,
    inside_other_solids,
    sample_surface,
)
from tickcam.authoring.builder.capture import cast_static_rays
from tickcam.geometry import transforms
from tickcam.render.rays import RayHits, RayScene
from tickcam.scene.assets import Assets
from tickcam.scene.world import PlacedSplat, World

NEAR_REACH_M = 0.1  # Rays start this far outside a face, so that they miss most clutter.
_SAMPLES = 40_000
_DEPTH_MAX_M = 1.0  # How far into a geom the splat's surface is looked for.
_CLEARANCE_MIN_M, _CLEARANCE_STEP_M = 0.0125, 0.1
_UPWARD_COS = 0.7


class BodySplats:
    """The splats of one body, in its frame."""

    def __init__(self, splats: Sequence[PlacedSplat], assets: Assets) -> None:
        self._rays = RayScene(World(splats=tuple(replace(splat, entity=0) for splat in splats)), assets)
        points, sizes = [], []
        for splat in splats:
            arrays = assets.arrays(splat.asset)
            some = np.s_[:: 1 + len(arrays["means"]) // 50_000]
            R = transforms.rotation_from_quat(splat.quat_wxyz)
            points.append(splat.scale * arrays["means"][some] @ R.T + splat.pos)
            sizes.append(splat.scale * np.sort(arrays["scales"][some], axis=1))
        self.bounds = np.quantile(np.concatenate(points), [0.002, 0.998], axis=0)  # Without the floaters.
        self.thickness_m, self.grain_m, _ = np.median(np.concatenate(sizes), axis=0).tolist()

    def cast(self, origins: np.ndarray, directions: np.ndarray, far_m: float) -> RayHits:
        return cast_static_rays(self._rays, origins, directions, 0.0, far_m)


class SurfaceGaps(NamedTuple):
    samples: SurfaceSamples  # Of the geoms' open surface, within the capture.
    gaps_m: np.ndarray  # (N,) how far the splat stands out of the geom; negative within it; NaN if unseen.
    exposed: np.ndarray  # (solids,) bool: whether any of its surface lies outside the other geoms.


def measure_gaps(cloud: BodySplats, solids: Sequence[GeomSolid], *, upright: bool) -> SurfaceGaps:
    """Look for the splat from `NEAR_REACH_M` outside each geom to deep within it."""
    bounds = cloud.bounds + np.array([[-NEAR_REACH_M], [NEAR_REACH_M]])
    if not any(solid.is_plane for solid in solids):
        bounds = bounds_of(solids)
    samples = sample_surface(solids, bounds, _SAMPLES)
    exposed = np.bincount(samples.owners, minlength=len(solids)) > 0
    middle, half = cloud.bounds.mean(0), np.ptp(cloud.bounds, axis=0) / 2
    slack = cloud.grain_m + _DEPTH_MAX_M * abs(samples.normals)
    samples = samples.where((abs(samples.points - middle) <= half + slack).all(1))
    return SurfaceGaps(samples, cast_for_gaps(cloud, solids, samples, NEAR_REACH_M, upright=upright), exposed)


def cast_for_gaps(
    cloud: BodySplats, solids: Sequence[GeomSolid], samples: SurfaceSamples, reach_m: float, *, upright: bool
) -> np.ndarray:
    """Return the `gaps_m` of a `SurfaceGaps`, with rays that start up to `reach_m` outside the geoms."""
    if not len(samples.points):
        return np.empty(0)
    stand_off = _ray_offsets(solids, samples, reach_m)
    origins, far_m = samples.points + stand_off[:, None] * samples.normals, reach_m + _DEPTH_MAX_M
    ranges = cloud.cast(origins, -samples.normals, far_m).ranges_m.astype(float)
    gaps = np.where(np.isfinite(ranges) & (stand_off > 0), stand_off - ranges, np.nan)
    # A ray that runs along a neighbouring surface stops anywhere; rays close beside it tell that from a face.
    step = max(min(cloud.grain_m, NEAR_REACH_M / 4), 3 * cloud.thickness_m)
    for aside in _tangents(samples.normals):
        beside = cloud.cast(origins + step * aside, -samples.normals, far_m).ranges_m
        gaps[~(abs(stand_off - beside - gaps) < 3 * cloud.grain_m)] = np.nan
    gaps[_hit_another_face(solids, samples, gaps, upright)] = np.nan
    return gaps


def _ray_offsets(solids: Sequence[GeomSolid], samples: SurfaceSamples, reach_m: float) -> np.ndarray:
    """Return where each ray starts: at most halfway to a facing geom, whose splat is not this one's."""
    clear, free = np.zeros(len(samples.points)), np.ones(len(samples.points), bool)
    near_m = _CLEARANCE_MIN_M * np.array([1, 2, 4])
    for distance_m in (*near_m, *np.arange(_CLEARANCE_STEP_M, 2.001 * reach_m, _CLEARANCE_STEP_M)):
        free &= ~inside_other_solids(solids, samples.points + distance_m * samples.normals, samples.owners)
        clear[free] = distance_m
    return clear / 2


def _tangents(normals: np.ndarray) -> list[np.ndarray]:
    u = np.cross(normals, np.eye(3)[abs(normals).argmin(1)])
    u /= np.linalg.norm(u, axis=1, keepdims=True)
    return [np.cos(angle) * u + np.sin(angle) * np.cross(normals, u) for angle in np.radians([0, 120, 240])]


def _hit_another_face(
    solids: Sequence[GeomSolid], samples: SurfaceSamples, gaps: np.ndarray, upright: bool
) -> np.ndarray:
    """Say which rays went in by an unseen face, and met a splat that lies much nearer to another."""
    sunk = gaps < 0
    hits, depths = samples.points + gaps[:, None] * samples.normals, -gaps[:, None]
    probes = [
        hits - depths * samples.normals,
        *(hits + depths / 2 * each for each in _tangents(samples.normals)),
    ]
    result = np.zeros(len(gaps), bool)
    for owner in np.unique(samples.owners[sunk]):
        own = sunk & (samples.owners == owner)
        result[own] = ~np.all([solids[owner].contains(probe[own]) for probe in probes], axis=0)
    if upright:  # A capture sees a thin table top from above, so a splat just under it is that top, too low.
        result &= ~((samples.normals[:, 2] > _UPWARD_COS) & (gaps > -0.1))
    return result
