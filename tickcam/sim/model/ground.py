"""Finds the ground that a robot can stand on, from where vertical lines enter and leave the fixed geoms."""

from typing import NamedTuple

import mujoco
import numpy as np

from tickcam.sim.model.collision_geoms import body_geom_mask, collision_mask, unscanned_mask

HEADROOM_M = 0.4  # A small quadruped's height.

_TYPE = mujoco.mjtGeom
# So that a line along the seam of two geoms meets both. Mesh vertices are float32.
_SEAM_M = 1e-6
_PAIRS_PER_BATCH = 1 << 20  # Points times faces, which bounds the memory for one hull.
_BOX_NORMALS = np.vstack([np.eye(3), -np.eye(3)])


class Levels(NamedTuple):
    """Surfaces with headroom above them, ordered by point and then from the lowest."""

    points: np.ndarray  # (N,) indices of the points that were asked for.
    heights_m: np.ndarray  # (N,)
    ceilings_m: np.ndarray  # (N,); +inf under the open sky.
    is_unscanned: np.ndarray  # (N,) bool: it is the top of a geom that closes off unscanned space.


class Ground:
    """A model's fixed collision geoms, shaped as MuJoCo collides them: planes endless, and meshes convex."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        self._data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, self._data)
        self._geoms = np.flatnonzero(body_geom_mask(model, 0) & collision_mask(model))
        self._is_unscanned = unscanned_mask(model)
        self._half_spaces: dict[int, np.ndarray | None] = {}

        R = self._data.geom_xmat[self._geoms].reshape(-1, 3, 3)
        boxes = model.geom_aabb[self._geoms]
        middles = self._data.geom_xpos[self._geoms] + np.einsum("nij,nj->ni", R, boxes[:, :3])
        halves = np.einsum("nij,nj->ni", abs(R), boxes[:, 3:]) + _SEAM_M
        halves[model.geom_type[self._geoms] == _TYPE.mjGEOM_PLANE.value] = np.inf
        self._lows = middles - halves
        self._highs = middles + halves

    def __bool__(self) -> bool:
        return bool(len(self._geoms))

    def heights(self, xy: np.ndarray, z: np.ndarray, headroom_m: float) -> np.ndarray:
        """Return the lowest level at each of (N, 2) points whose ceiling is above its z, or NaN."""
        levels = self.levels(xy, headroom_m)
        rows = np.flatnonzero(levels.ceilings_m > z[levels.points])
        points, first = np.unique(levels.points[rows], return_index=True)
        heights_m = np.full(len(xy), np.nan)
        heights_m[points] = np.where(levels.is_unscanned, np.nan, levels.heights_m)[rows[first]]
        return heights_m

    def levels(self, xy: np.ndarray, headroom_m: float) -> Levels:
        """Return every level at (N, 2) points."""
        points, geoms, bottoms, tops = self._spans(xy)
        # Sweep up each line, and count the geoms that it is in. Where that falls to 0, free space begins.
        heights = np.concatenate([bottoms, tops])
        steps = np.repeat([1, -1], len(points))
        points = np.tile(points, 2)
        is_unscanned = np.tile(self._is_unscanned[geoms], 2)
        order = np.lexsort((is_unscanned, -steps, heights, points))
        points = points[order]
        heights = heights[order]
        is_last = np.diff(points, append=-1) != 0
        ceilings = np.where(is_last, np.inf, np.roll(heights, -1))
        rows = np.flatnonzero((np.cumsum(steps[order]) == 0) & np.isfinite(heights))
        rows = rows[ceilings[rows] - heights[rows] >= headroom_m]
        return Levels(points[rows], heights[rows], ceilings[rows], is_unscanned[order[rows]])

    def _spans(self, xy: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the point, the geom, the bottom and the top of each pass of a line through a geom."""
        order = np.flatnonzero(np.isfinite(xy).all(axis=1))
        order = order[np.argsort(xy[order, 0])]
        xs, ys = xy[order].T
        starts = np.searchsorted(xs, self._lows[:, 0])
        stops = np.searchsorted(xs, self._highs[:, 0], side="right")
        spans = [(np.empty(0, int), np.empty(0, int), np.empty(0), np.empty(0))]
        for row in np.flatnonzero(stops > starts).tolist():
            strip = slice(starts[row], stops[row])
            points = order[strip][(ys[strip] >= self._lows[row, 1]) & (ys[strip] <= self._highs[row, 1])]
            if len(points):
                bottoms, tops = self._span(row, xy[points])
                met = bottoms <= tops
                spans.append((points[met], np.full(met.sum(), self._geoms[row]), bottoms[met], tops[met]))
        return tuple(map(np.concatenate, zip(*spans, strict=True)))

    def _span(self, row: int, xy: np.ndarray) -> np.ndarray:
        """Return (2, N) bottoms and tops of one geom. Where a line misses it, the bottom is not the lower."""
        geom = int(self._geoms[row])
        if geom not in self._half_spaces:
            self._half_spaces[geom] = _half_spaces(self._model, self._data, geom)
        planes = self._half_spaces[geom]
        if planes is not None:
            batches = np.array_split(xy, 1 + len(xy) * len(planes) // _PAIRS_PER_BATCH)
            return np.hstack([_clip_lines(batch, planes) for batch in batches])
        below = self._lows[row, 2] - 1
        above = self._highs[row, 2] + 1
        bottoms = [below + self._range(geom, (x, y, below), 1.0) for x, y in xy]
        tops = [above - self._range(geom, (x, y, above), -1.0) for x, y in xy]
        return np.array([bottoms, tops])

    def _range(self, geom: int, origin: tuple[float, float, float], direction_z: float) -> float:
        """Return the range of a vertical ray to one geom, or NaN."""
        model = self._model
        data = self._data
        ray = np.array(origin), np.array([0, 0, direction_z])
        kind = int(model.geom_type[geom])
        if kind == _TYPE.mjGEOM_HFIELD.value:
            range_m = mujoco.mj_rayHfield(model, data, geom, *ray)
        elif kind in (_TYPE.mjGEOM_MESH.value, _TYPE.mjGEOM_SDF.value):
            range_m = mujoco.mj_rayMesh(model, data, geom, *ray)
        else:
            range_m = mujoco.mju_rayGeom(
                data.geom_xpos[geom], data.geom_xmat[geom], model.geom_size[geom], *ray, kind
            )
        return range_m if range_m >= 0 else np.nan


def _half_spaces(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> np.ndarray | None:
    """Return a convex polyhedron as (F, 4) rows (n, d) with n . p + d <= 0 inside; None for other shapes."""
    from scipy.spatial import ConvexHull, QhullError

    kind = int(model.geom_type[geom])
    if kind == _TYPE.mjGEOM_PLANE.value:
        planes = np.array([[0.0, 0, 1, 0]])
    elif kind == _TYPE.mjGEOM_BOX.value:
        planes = np.column_stack([_BOX_NORMALS, -np.tile(model.geom_size[geom], 2)])
    elif kind == _TYPE.mjGEOM_MESH.value:
        mesh = model.geom_dataid[geom]
        try:
            planes = ConvexHull(
                model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
            ).equations
        except QhullError:  # The mesh is flat.
            return None
    else:
        return None
    normals = planes[:, :3] @ data.geom_xmat[geom].reshape(3, 3).T
    return np.column_stack([normals, planes[:, 3] - normals @ data.geom_xpos[geom]])


def _clip_lines(xy: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """Return (2, N) bottoms and tops of vertical lines within half spaces."""
    offsets = xy @ planes[:, :2].T + planes[:, 3]
    slopes = planes[:, 2]
    is_top = slopes > _SEAM_M
    is_bottom = slopes < -_SEAM_M
    tops = (-offsets[:, is_top] / slopes[is_top]).min(axis=1, initial=np.inf)
    bottoms = (-offsets[:, is_bottom] / slopes[is_bottom]).max(axis=1, initial=-np.inf)
    tops[(offsets[:, ~(is_top | is_bottom)] > _SEAM_M).any(axis=1)] = np.nan
    return np.array([bottoms, tops])
