"""The polygons of a gprim: a mesh's own, or those of a cube, sphere, cylinder, cone, capsule or plane."""

import numpy as np
from pxr import Usd, UsdGeom

from tickcam.errors import SceneError
from tickcam.scene.formats.usd.polygons import Polygons
from tickcam.scene.formats.usd.stage import ComposedStage

# With this many, a round surface is nowhere off by over 0.25% of its radius.
_SEGMENTS = 64
_CUBE_QUADS = [0, 1, 3, 2, 4, 6, 7, 5, 0, 4, 5, 1, 2, 3, 7, 6, 0, 2, 6, 4, 1, 5, 7, 3]
_ROUND_TYPES = ("Sphere", "Cylinder", "Cylinder_1", "Cone", "Capsule", "Capsule_1")
# Rotations that take +z to each axis, as the new order of (x, y, z).
_AXIS_ORDERS = {"X": [2, 0, 1], "Y": [1, 2, 0], "Z": [0, 1, 2]}


def has_surface(prim: Usd.Prim) -> bool:
    return prim.IsA(UsdGeom.Mesh) or prim.GetTypeName() in ("Cube", "Plane", *_ROUND_TYPES)


def triangle_count(stage: ComposedStage, prim: Usd.Prim) -> int:
    """Return about how many triangles a gprim has, without making them."""
    if prim.GetTypeName() in _ROUND_TYPES:
        return _SEGMENTS * (3 if prim.GetTypeName().startswith(("Cylinder", "Cone")) else _SEGMENTS)
    counts = stage.array(prim.GetAttribute("faceVertexCounts"))
    return 0 if counts is None else int(counts.sum()) - 2 * len(counts)


def polygons_of(stage: ComposedStage, prim: Usd.Prim) -> Polygons:
    if prim.IsA(UsdGeom.Mesh):
        return _mesh(stage, UsdGeom.Mesh(prim))

    def size(name: str) -> float:
        value = prim.GetAttribute(name).Get(stage.time)
        if not (isinstance(value, int | float) and np.isfinite(value)):
            raise SceneError(f"the {name} of {prim.GetPath()} is {value!r}. Give a finite number.")
        return abs(value)

    kind = prim.GetTypeName()
    if kind == "Cube":
        points = size("size") * (np.indices((2, 2, 2)).reshape(3, 8).T - 0.5)
        return Polygons(points, np.full(6, 4), np.array(_CUBE_QUADS))
    axis = "Z" if kind == "Sphere" else prim.GetAttribute("axis").Get()
    if axis not in _AXIS_ORDERS:
        raise SceneError(f'the axis of {prim.GetPath()} is "{axis}". Give "X", "Y" or "Z".')
    if kind == "Plane":
        return _plane(size("width"), size("length"), axis)
    half = 0.0 if kind == "Sphere" else size("height") / 2
    has_two_radii = kind.endswith("_1")
    bottom = size("radiusBottom" if has_two_radii else "radius")
    top = 0.0 if kind == "Cone" else size("radiusTop" if has_two_radii else "radius")
    if kind.startswith(("Cylinder", "Cone")):
        # The rims are there twice, so that their edges stay sharp.
        rims = [(bottom, -half), (bottom, -half), (top, half), (top, half)]
        profile = np.array([(0, -half), *rims, (0, half)])
    else:
        profile = _capsule_profile(bottom, top, half)
    return _revolve(profile, axis)


def _mesh(stage: ComposedStage, mesh: UsdGeom.Mesh) -> Polygons:
    points = stage.array(mesh.GetPointsAttr(), 3)
    counts = stage.array(mesh.GetFaceVertexCountsAttr())
    indices = stage.array(mesh.GetFaceVertexIndicesAttr())
    if points is None or counts is None or indices is None or not len(counts):
        return Polygons(np.empty((0, 3)), np.empty(0, int), np.empty(0, int))
    polygons = Polygons(points.astype(float), counts.astype(int), indices.astype(int))
    if not np.isfinite(points).all():
        problem = "has a NaN or an infinity among its points"
    elif polygons.counts.min() < 0 or polygons.counts.sum() != len(indices):
        problem = f"has {len(indices):,} faceVertexIndices, which its faceVertexCounts do not add up to"
    elif ((polygons.indices < 0) | (polygons.indices >= len(points))).any():
        problem = "has a face that names a point that is not there"
    else:
        return polygons
    raise SceneError(f"the mesh {mesh.GetPath()} {problem}. Export it again.")


def _plane(width: float, length: float, axis: str) -> Polygons:
    """The width lies along x, or along z if the plane faces x."""
    sides = {"X": (length, width), "Y": (length, width), "Z": (width, length)}[axis]
    square = np.array([(1, 1, 0), (-1, 1, 0), (-1, -1, 0), (1, -1, 0)]) * (*sides, 0) / 2
    return Polygons(square[:, _AXIS_ORDERS[axis]], np.array([4]), np.arange(4))


def _capsule_profile(bottom: float, top: float, half: float) -> np.ndarray:
    """Return (radius, z) along two spheres and the cone that touches both."""
    latitude = np.arcsin(np.clip((bottom - top) / (2 * half), -1, 1)) if half else 0.0
    lower = np.linspace(-np.pi / 2, latitude, _SEGMENTS // 4 + 1)
    upper = np.linspace(latitude, np.pi / 2, _SEGMENTS // 4 + 1)
    if not half:  # A sphere has one equator.
        upper = upper[1:]
    radii = np.concatenate([bottom * np.cos(lower), top * np.cos(upper)])
    radii[[0, -1]] = 0
    return np.column_stack(
        [radii, np.concatenate([bottom * np.sin(lower) - half, top * np.sin(upper) + half])]
    )


def _revolve(profile: np.ndarray, axis: str) -> Polygons:
    """Turn (N, 2) points of (radius, z), from the bottom up, about an axis."""
    angles = np.linspace(0, 2 * np.pi, _SEGMENTS, endpoint=False)
    radii, heights = profile.T[:, :, None]
    rings = np.stack(np.broadcast_arrays(radii * np.cos(angles), radii * np.sin(angles), heights), axis=-1)
    bands = np.flatnonzero(np.diff(profile, axis=0).any(axis=1))
    here = _SEGMENTS * bands[:, None] + np.arange(_SEGMENTS)
    beside = np.roll(here, -1, axis=1)
    quads = np.stack([here, beside, beside + _SEGMENTS, here + _SEGMENTS], axis=-1)
    return Polygons(rings.reshape(-1, 3)[:, _AXIS_ORDERS[axis]], np.full(here.size, 4), quads.ravel())
