"""A model's geoms as triangle surfaces to sample, and as volumes for point-inside tests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import numpy as np
import trimesh
from scipy.interpolate import RegularGridInterpolator
from scipy.spatial import ConvexHull, QhullError

from tickcam.errors import InputError
from tickcam.scene.assets import Assets
from tickcam.sim.visuals.assets import ModelAssetCache, height_field_asset

_TYPE = mujoco.mjtGeom
_SAMPLES_PER_GEOM_MIN = 60
_PAIRS_PER_BATCH = 1 << 22  # Points times faces, which bounds the memory of a test against a hull.
_UNIT_BOX = np.array(trimesh.creation.box((2, 2, 2)).triangles)
_PLASTIC_NUMBER = 1.324717957244746  # Generates the R2 low-discrepancy sequence.

InsideTest = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, kw_only=True, eq=False)
class GeomSolid:
    name: str
    pos: np.ndarray  # (3,) in the frame of the body given to `read_solids`.
    R: np.ndarray  # (3, 3)
    triangles: np.ndarray  # (F, 3, 3) in that frame, anticlockwise from outside; none for a plane.
    inside: InsideTest  # Takes points in the geom's own frame.

    @property
    def is_plane(self) -> bool:
        return not len(self.triangles)

    def contains(self, points: np.ndarray) -> np.ndarray:
        return self.inside((points - self.pos) @ self.R)


class SurfaceSamples(NamedTuple):
    points: np.ndarray  # (N, 3)
    normals: np.ndarray  # (N, 3), outward.
    areas_m2: np.ndarray  # (N,)
    owners: np.ndarray  # (N,) indices of solids.

    def where(self, chosen: np.ndarray | slice) -> "SurfaceSamples":
        return SurfaceSamples(*(column[chosen] for column in self))


def geom_name(model: mujoco.MjModel, geom: int) -> str:
    """Return a geom's name or, if it has none, its body's and its id."""
    return model.geom(geom).name or f"{model.body(model.geom_bodyid[geom]).name} geom {geom}".strip()


def read_solids(model: mujoco.MjModel, chosen: np.ndarray, body: int, *, hulls: bool) -> list[GeomSolid]:
    """Return the chosen geoms in a body's frame. With `hulls`, a mesh becomes its convex hull."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    R_world_body = data.xmat[body].reshape(3, 3)
    solids = []
    for geom in np.flatnonzero(chosen).tolist():
        R = R_world_body.T @ data.geom_xmat[geom].reshape(3, 3)
        pos = (data.geom_xpos[geom] - data.xpos[body]) @ R_world_body
        name = geom_name(model, geom)
        if not np.isfinite([*pos, *R.ravel(), *model.geom_size[geom]]).all():
            raise InputError(f"Geom {name!r} has a NaN in its size or pose.")
        triangles, inside = _shape(model, geom, hulls)
        solids.append(GeomSolid(name=name, pos=pos, R=R, triangles=triangles @ R.T + pos, inside=inside))
    return solids


def _shape(model: mujoco.MjModel, geom: int, hulls: bool) -> tuple[np.ndarray, InsideTest]:
    """Return a geom's triangles and its point-inside test, both in its own frame."""
    kind = _TYPE(int(model.geom_type[geom]))
    size = model.geom_size[geom].copy()
    radius, half = size[:2]
    if kind == _TYPE.mjGEOM_PLANE:
        return np.empty((0, 3, 3)), lambda p: p[:, 2] < 0
    if kind == _TYPE.mjGEOM_BOX:
        return _UNIT_BOX * size, lambda p: (abs(p) < size).all(1)
    if kind in (_TYPE.mjGEOM_SPHERE, _TYPE.mjGEOM_ELLIPSOID):
        radii = radius if kind == _TYPE.mjGEOM_SPHERE else size
        return np.array(
            trimesh.creation.icosphere(4).triangles
        ) * radii, lambda p: ((p / radii) ** 2).sum(1) < 1
    if kind == _TYPE.mjGEOM_CYLINDER:
        triangles = np.array(trimesh.creation.cylinder(radius, 2 * half, sections=96).triangles)
        return triangles, lambda p: (np.hypot(p[:, 0], p[:, 1]) < radius) & (abs(p[:, 2]) < half)
    if kind == _TYPE.mjGEOM_CAPSULE:
        triangles = np.array(trimesh.creation.capsule(2 * half, radius, (48, 48)).triangles)
        end = np.array([0, 0, half])
        return triangles, lambda p: np.linalg.norm(p - np.clip(p, -end, end), axis=1) < radius
    if kind == _TYPE.mjGEOM_HFIELD:
        return _terrain(model, model.geom_dataid[geom])
    return _mesh(model, model.geom_dataid[geom], hulls and kind == _TYPE.mjGEOM_MESH)


def _terrain(model: mujoco.MjModel, field: int) -> tuple[np.ndarray, InsideTest]:
    asset = height_field_asset(model, field, ModelAssetCache())
    mesh = Assets({asset.digest: asset.content}.__getitem__).arrays(asset.digest)
    rows = model.hfield_nrow[field]
    columns = model.hfield_ncol[field]
    base = model.hfield_size[field, 3]
    grid = mesh["vertices"][: rows * columns].reshape(rows, columns, 3).astype(float)
    height = RegularGridInterpolator((grid[:, 0, 1], grid[0, :, 0]), grid[..., 2], bounds_error=False)
    triangles = mesh["vertices"][mesh["faces"]].astype(float)
    return triangles, lambda p: (p[:, 2] < height(p[:, 1::-1])) & (p[:, 2] > -base)


def _mesh(model: mujoco.MjModel, mesh: int, as_hull: bool) -> tuple[np.ndarray, InsideTest]:
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]].astype(float)
    faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
    try:
        hull = ConvexHull(vertices) if as_hull else None
    except QhullError:  # The mesh is flat.
        hull = None
    if hull is None:  # An arbitrary mesh may be open, so it has no inside.
        return vertices[faces], lambda p: np.zeros(len(p), bool)
    triangles = vertices[hull.simplices]
    planes = hull.equations
    inward = (_area_vectors(triangles) * planes[:, :3]).sum(1) < 0
    triangles[inward] = triangles[inward, ::-1]

    def inside(points: np.ndarray) -> np.ndarray:
        batches = np.array_split(points, 1 + len(points) * len(planes) // _PAIRS_PER_BATCH)
        return np.concatenate([(batch @ planes[:, :3].T < -planes[:, 3]).all(1) for batch in batches])

    return triangles, inside


def _area_vectors(triangles: np.ndarray) -> np.ndarray:
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]) / 2


def bounds_of(solids: Sequence[GeomSolid]) -> np.ndarray:
    """Return the (2, 3) bounding box of the solids, ignoring planes. At least one must not be a plane."""
    corners = np.concatenate([solid.triangles.reshape(-1, 3) for solid in solids])
    return np.array([corners.min(0), corners.max(0)])


def _plane_quad(plane: GeomSolid, bounds: np.ndarray) -> np.ndarray:
    """Return two triangles that cover the projection of a bounding box onto an infinite plane."""
    middle = (bounds.mean(0) - plane.pos) @ plane.R
    half = np.ptp(bounds, axis=0) / 2 @ abs(plane.R)
    square = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
    return ((square * half + middle * (1, 1, 0)) @ plane.R.T + plane.pos)[[[0, 1, 2], [0, 2, 3]],]


def inside_other_solids(solids: Sequence[GeomSolid], points: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Return a mask of the points that lie inside a solid other than their owner."""
    order = np.argsort(points[:, 0])
    ordered = points[order]
    result = np.zeros(len(points), bool)
    xs = ordered[:, 0].copy()
    for index, solid in enumerate(solids):
        near = order
        if not solid.is_plane:
            low, high = bounds_of([solid])
            span = slice(*np.searchsorted(xs, [low[0], high[0]]))
            near = order[span][((ordered[span] >= low) & (ordered[span] <= high)).all(1)]
        near = near[(owners[near] != index) & ~result[near]]
        result[near] = solid.contains(points[near])
    return result


def sample_surface(solids: Sequence[GeomSolid], bounds: np.ndarray, count: int) -> SurfaceSamples:
    """Sample about `count` points evenly over the solids, and drop those inside another solid.

    Planes are sampled over the projection of `bounds`.
    """
    meshes = [_plane_quad(solid, bounds) if solid.is_plane else solid.triangles for solid in solids]
    vectors = [_area_vectors(triangles) for triangles in meshes]
    areas = [np.linalg.norm(each, axis=1) for each in vectors]
    total = sum(each.sum() for each in areas)
    parts = []
    for owner, (triangles, vector, area) in enumerate(zip(meshes, vectors, areas, strict=True)):
        steps = np.arange(max(_SAMPLES_PER_GEOM_MIN, round(count * area.sum() / total))) + 0.5
        sample_area_m2 = area.sum() / len(steps)
        faces = np.searchsorted(np.cumsum(area), steps * sample_area_m2)
        uv = steps[:, None] / [_PLASTIC_NUMBER, _PLASTIC_NUMBER**2] % 1
        uv = np.where(uv.sum(1, keepdims=True) > 1, 1 - uv, uv)
        a, b, c = triangles[faces].transpose(1, 0, 2)
        points = a + uv[:, :1] * (b - a) + uv[:, 1:] * (c - a)
        normals = vector[faces] / np.maximum(area[faces, None], 1e-300)
        parts.append((points, normals, np.full(len(steps), sample_area_m2), np.full(len(steps), owner)))
    samples = SurfaceSamples(*map(np.concatenate, zip(*parts, strict=True)))
    # Test just above the surface, so that faces which touch, or nearly, hide each other.
    lift = 1e-3 * np.linalg.norm(np.ptp(bounds, axis=0))
    lifted = samples.points + lift * samples.normals
    return samples.where(~inside_other_solids(solids, lifted, samples.owners))
