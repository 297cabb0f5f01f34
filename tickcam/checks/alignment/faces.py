"""The distance from the splat to each of a geom's six faces."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tickcam.authoring.align.solids import GeomSolid
from tickcam.checks.alignment.distances import BodySplats, SurfaceGaps, cast_for_gaps

_FACE_NAMES = ("+x", "+y", "+z", "-x", "-y", "-z")
_SEEN_SHARE_MIN, _SEEN_SAMPLES_MIN = 0.2, 5  # Less of a face is the rim of its neighbour.
# A face that shows no splat nearby is looked at again from this far. Clutter is likelier out there, so
# only a surface that covers this share of the face counts.
_FAR_REACH_M, _FAR_SHARE_MIN = 0.5, 0.6
_DOWNWARD_COS = -0.7


class GeomFaces(NamedTuple):
    geom: str
    distances_mm: dict[str, float]  # Of each seen face: the median, so things on a table do not count.
    unseen: list[str]
    is_buried: bool  # The geom lies wholly inside others.


def measure_faces(
    cloud: BodySplats, solids: Sequence[GeomSolid], near: SurfaceGaps, *, upright: bool
) -> tuple[list[GeomFaces], SurfaceGaps]:
    """Return each solid's faces, and the survey with what the second look added."""
    samples, gaps_m = near.samples, near.gaps_m.copy()
    rows_by_face = [_rows_by_face(solid, near, owner) for owner, solid in enumerate(solids)]
    unseen = [
        rows
        for faces in rows_by_face
        for rows in faces.values()
        if not _is_seen(gaps_m[rows], _SEEN_SHARE_MIN)
    ]
    again = np.concatenate([np.empty(0, int), *unseen])
    far_gaps_m = np.full(len(gaps_m), np.nan)
    far_gaps_m[again] = cast_for_gaps(cloud, solids, samples.where(again), _FAR_REACH_M, upright=upright)
    for rows in unseen:
        if _is_seen(far_gaps_m[rows], _FAR_SHARE_MIN):
            gaps_m[rows] = far_gaps_m[rows]

    # A geom that stands anywhere on a captured floor touches it, which says nothing of its place.
    is_underside = (
        upright & (samples.normals[:, 2] < _DOWNWARD_COS) & (samples.points[:, 2] < cloud.bounds[:, 2].mean())
    )
    result = []
    for solid, faces, exposed in zip(solids, rows_by_face, near.exposed, strict=True):
        seen = {name: rows for name, rows in faces.items() if _is_seen(gaps_m[rows], _SEEN_SHARE_MIN)}
        if all(is_underside[rows].all() for rows in seen.values()):
            seen = {}
        distances_mm = {name: 1000 * float(np.nanmedian(abs(gaps_m[rows]))) for name, rows in seen.items()}
        result.append(
            GeomFaces(solid.name, distances_mm, [name for name in faces if name not in seen], not exposed)
        )
    return result, near._replace(gaps_m=gaps_m)


def _rows_by_face(solid: GeomSolid, survey: SurfaceGaps, owner: int) -> dict[str, np.ndarray]:
    """Split a solid's samples by the axis of its own that their normals are nearest to."""
    rows = np.flatnonzero(survey.samples.owners == owner)
    normals = survey.samples.normals[rows] @ solid.R
    sides = np.hstack([normals, -normals]).argmax(1)
    return {_FACE_NAMES[side]: rows[sides == side] for side in np.unique(sides)}


def _is_seen(gaps_m: np.ndarray, share_min: float) -> bool:
    return np.isfinite(gaps_m).sum() >= max(_SEEN_SAMPLES_MIN, share_min * len(gaps_m))
