"""Builds a splat's surface from its Gaussians."""

import functools
from collections import deque
from typing import NamedTuple

import numpy as np

from tickcam.render.lod.cache import ReportProgress
from tickcam.render.splat.inputs import checked_gaussian_count
from tickcam.render.surface.details import find_details
from tickcam.render.surface.ellipsoids import Ellipsoids, visible_ellipsoids
from tickcam.render.surface.fusion import MeshPart, fuse
from tickcam.render.surface.grid import VoxelGrid, choose_grid, split_at_gap
from tickcam.render.surface.sky import find_sky
from tickcam.scene.arrays import Arrays

_FUSED_COUNT_MIN = 64  # Fewer Gaussians are too sparse for a grid.
_EXTRA_COUNT_MIN = 512  # For a grid round a scene's outliers or details.
_EXTRA_VOXEL_MAX = 4.0  # In their median scale. A coarser grid would lose more than it gains.
_STEPS_MAX = 32  # Grids and splits. Whatever is left then keeps its own depth.
_DISC_CORNERS = 64
_DISC_OPACITY_MIN = 0.6
_DISC_FLATNESS_MAX = 0.05
_OVERLAP_SIGMAS = 2.0


class _Group(NamedTuple):
    """Gaussians that wait for a grid."""

    ellipsoids: Ellipsoids
    is_extra: bool  # An earlier grid left them out.
    is_outlying: bool  # They lie round the earlier grids' boxes.


def build_surface(gaussians: Arrays, report_progress: ReportProgress) -> Arrays:
    """Return the fields of a `SplatSurface`."""
    checked_gaussian_count(gaussians)
    ellipsoids = visible_ellipsoids(gaussians)
    if (is_sky := find_sky(ellipsoids)).any():
        ellipsoids = ellipsoids.take(~is_sky)
    total = len(ellipsoids.rows)
    if total < _FUSED_COUNT_MIN:
        is_disc = _lone_discs(ellipsoids)
        voxel = float(np.median(ellipsoids.sorted_scales()[1])) / 16 if total else 1.0
        return _joined([_disc_mesh(ellipsoids.take(is_disc))], [ellipsoids.rows[~is_disc]], voxel)

    parts = []
    unfused = []
    grids: list[VoxelGrid] = []
    pending = deque([_Group(ellipsoids, is_extra=False, is_outlying=False)])
    del ellipsoids
    done = 0
    voxel = np.inf
    for _ in range(_STEPS_MAX):
        if not pending:
            break
        group = pending.popleft()
        members = group.ellipsoids
        if len(members.rows) < (_EXTRA_COUNT_MIN if group.is_extra else _FUSED_COUNT_MIN):
            unfused.append(members.rows)
            continue
        if (is_before := split_at_gap(members)) is not None:
            pending.extend(group._replace(ellipsoids=members.take(side)) for side in (is_before, ~is_before))
            continue
        grid = choose_grid(members)
        if group.is_extra and grid.voxel > _EXTRA_VOXEL_MAX * np.median(members.sorted_scales()[1]):
            unfused.append(members.rows)
            continue
        if (is_detail := find_details(members, grid)).any():
            pending.append(_Group(members.take(is_detail), is_extra=True, is_outlying=False))
            members = members.take(~is_detail)
        report = functools.partial(_report_part, report_progress, done / total, len(members.rows) / total)
        fusion = fuse(members, grid, grids if group.is_outlying else [], report)
        done += int(np.count_nonzero(~fusion.is_outside))
        parts.append(fusion.mesh)
        grids.append(grid)
        voxel = voxel if group.is_extra else min(voxel, grid.voxel)
        unfused.append(members.rows[fusion.is_unfused])
        pending.append(_Group(members.take(fusion.is_outside), is_extra=True, is_outlying=True))
    unfused += [group.ellipsoids.rows for group in pending]
    return _joined(parts, unfused, voxel if grids else 1.0)


def _report_part(report_progress: ReportProgress, start: float, length: float, share: float) -> None:
    report_progress(start + share * length)


def _joined(parts: list[MeshPart], unfused: list[np.ndarray], voxel: float) -> Arrays:
    starts = np.cumsum([0, *(len(part.vertices) for part in parts)])
    faces = [part.faces + start for part, start in zip(parts, starts, strict=False)]
    no_rows = np.empty((0, 3))
    return {
        "vertices": np.concatenate([no_rows, *(part.vertices for part in parts)]).astype(np.float32),
        "faces": np.concatenate([no_rows, *faces]).astype(np.int32),
        "colors": np.concatenate([no_rows, *(part.colors for part in parts)]).astype(np.uint8),
        "unfused": np.sort(np.concatenate(unfused)),
        "voxel": np.array([voxel]),
    }


def _lone_discs(ellipsoids: Ellipsoids) -> np.ndarray:
    """Return a mask of the flat, opaque Gaussians that overlap no other flat one."""
    least, middle, greatest = ellipsoids.sorted_scales()
    is_flat = least <= _DISC_FLATNESS_MAX * middle
    distances = np.linalg.norm(ellipsoids.means[:, None] - ellipsoids.means, axis=2)
    overlaps = (distances < _OVERLAP_SIGMAS * (greatest[:, None] + greatest)) & is_flat
    return is_flat & (ellipsoids.opacities >= _DISC_OPACITY_MIN) & (overlaps.sum(axis=1) == 1)


def _disc_mesh(discs: Ellipsoids) -> MeshPart:
    """Return both sides of the ellipse within which each Gaussian's alpha is over one half."""
    _, middle, greatest = discs.sorted_scales()
    axes = discs.sorted_axes()
    radii = np.sqrt(2 * np.log(2 * discs.opacities))
    half_axes = np.stack(
        [axes[:, 1] * (radii * middle)[:, None], axes[:, 2] * (radii * greatest)[:, None]], 1
    )
    angles = np.linspace(0, 2 * np.pi, _DISC_CORNERS, endpoint=False)
    vertices = discs.means[:, None] + np.column_stack([np.cos(angles), np.sin(angles)]) @ half_axes
    seconds = np.arange(1, _DISC_CORNERS - 1)
    fan = np.column_stack([np.zeros_like(seconds), seconds, seconds + 1])
    sides = np.vstack([fan, fan[:, ::-1]])
    faces = sides + _DISC_CORNERS * np.arange(len(radii))[:, None, None]
    return MeshPart(
        vertices.reshape(-1, 3),
        faces.reshape(-1, 3),
        discs.colors.repeat(len(sides), axis=0),
    )
