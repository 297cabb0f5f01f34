"""Groups the gaps between splat and geom by the geom's six faces, and decides which faces were captured."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tickcam.authoring.align.solids import GeomSolid
from tickcam.checks.alignment.distances import SurfaceGaps, cast_for_gaps
from tickcam.checks.alignment.visible_surface import VisibleSurface

_FACE_NAMES = ("+x", "+y", "+z", "-x", "-y", "-z")
# A face is seen if rays hit the splat over this much of it. Less would be only a neighbouring face's rim.
_SEEN_SHARE_MIN = 0.2
_SEEN_SAMPLES_MIN = 5
# A face with no splat nearby gets a second pass of rays from this far out. Those are more likely to hit
# clutter, so the surface must then cover this share of the face.
_FAR_REACH_M = 0.5
_FAR_SHARE_MIN = 0.6
_DOWNWARD_COS = -0.7


class GeomFaces(NamedTuple):
    geom: str
    distances_mm: dict[str, float]  # By seen face: the median, which ignores objects on a table.
    unseen: list[str]
    is_buried: bool  # The geom lies wholly inside others.
    is_top_seen: bool
    pos: np.ndarray  # (3,): on its worst face or, if none is seen, its centre.


def measure_faces(
    surface: VisibleSurface, solids: Sequence[GeomSolid], near: SurfaceGaps, *, upright: bool
) -> tuple[list[GeomFaces], SurfaceGaps]:
    """Return each sampled solid's faces, and the gaps with those of the second pass filled in."""
    samples = near.samples
    gaps_m = near.gaps_m.copy()
    sampled = solids[: len(near.exposed)]
    rows_by_face = [_rows_by_face(solid, near, owner) for owner, solid in enumerate(sampled)]
    unseen = [
        rows
        for faces in rows_by_face
        for rows in faces.values()
        if not _is_seen(gaps_m[rows], _SEEN_SHARE_MIN)
    ]
    retry_rows = np.concatenate([np.empty(0, int), *unseen])
    far_gaps_m = np.full(len(gaps_m), np.nan)
    far_gaps_m[retry_rows] = cast_for_gaps(
        surface, solids, samples.where(retry_rows), _FAR_REACH_M, upright=upright
    )
    for rows in unseen:
        if _is_seen(far_gaps_m[rows], _FAR_SHARE_MIN):
            gaps_m[rows] = far_gaps_m[rows]

    # A geom's underside touches the captured floor wherever the geom stands, so it proves no alignment.
    is_underside = (
        upright
        & (samples.normals[:, 2] < _DOWNWARD_COS)
        & (samples.points[:, 2] < surface.bounds[:, 2].mean())
    )
    result = []
    for solid, faces, exposed in zip(sampled, rows_by_face, near.exposed, strict=True):
        seen = {name: rows for name, rows in faces.items() if _is_seen(gaps_m[rows], _SEEN_SHARE_MIN)}
        if all(is_underside[rows].all() for rows in seen.values()):
            seen = {}
        distances_mm = {name: 1000 * float(np.nanmedian(abs(gaps_m[rows]))) for name, rows in seen.items()}
        pos = solid.pos
        if seen:
            points = samples.points[seen[max(seen, key=distances_mm.__getitem__)]]
            pos = points[np.linalg.norm(points - points.mean(axis=0), axis=1).argmin()]
        unseen_names = [name for name in faces if name not in seen]
        is_top_seen = any(samples.normals[rows, 2].mean() > -_DOWNWARD_COS for rows in seen.values())
        result.append(GeomFaces(solid.name, distances_mm, unseen_names, not exposed, is_top_seen, pos))
    return result, near._replace(gaps_m=gaps_m)


def _rows_by_face(solid: GeomSolid, gaps: SurfaceGaps, owner: int) -> dict[str, np.ndarray]:
    """Group the indices of a solid's samples by the local axis that their normals are nearest to."""
    rows = np.flatnonzero(gaps.samples.owners == owner)
    normals = gaps.samples.normals[rows] @ solid.R
    sides = np.hstack([normals, -normals]).argmax(1)
    return {_FACE_NAMES[side]: rows[sides == side] for side in np.unique(sides)}


def _is_seen(gaps_m: np.ndarray, share_min: float) -> bool:
    return np.isfinite(gaps_m).sum() >= max(_SEEN_SAMPLES_MIN, share_min * len(gaps_m))
