"""Fuses the Gaussians within one grid into a mesh, and says which of them the mesh stands for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tickcam.render.kernels.jit import i64, kernel
from tickcam.render.kernels.pointers import borrow
from tickcam.render.lod.cache import ReportProgress
from tickcam.render.surface.decimation import decimate
from tickcam.render.surface.dexels import COLUMN_AXES, ROW_AXES, Dexels, nearest_crossing, scan
from tickcam.render.surface.ellipsoids import Ellipsoids
from tickcam.render.surface.flattening import flatten_planes, owned_quads, tidy
from tickcam.render.surface.grid import BORDER, VoxelGrid
from tickcam.render.surface.occupancy import Occupancy, dilated, occupancy_of, opaque_nodes
from tickcam.render.surface.planes import NO_PLANE, Planes, find_planes, local_shape, snap_vertices
from tickcam.render.surface.surface_nets import QuadMesh, incidence, quad_means, surface_net, vertex_means

# Lengths are in voxels.
_UNMEASURED_WEIGHT = 1e-3  # Of a quad with no crossing, in the position of its vertices.
_RELAXATIONS = 2
_SEAM_OVERLAP = 1.5  # How far a mesh may reach into the box of a finer one.
_THIN_SCALE_MAX = 0.75  # The middle scale of a Gaussian that may belong to a thin thing beside a surface.
# A Gaussian in free space that is part of nothing opaque is fog if it is large and faint, or very faint.
_FOG_SCALE_MIN = 1.5
_FOG_OPACITY_MAX = 0.5
_HAZE_OPACITY_MAX = 0.15
_FOG_HEIGHT_PER_TOLERANCE = 2.0  # How far a plane's fog reaches into free space.
_FACE_SAMPLES = np.array([[2, 2, 2], [4, 1, 1], [1, 4, 1], [1, 1, 4]]) / 6  # Barycentric.


class MeshPart(NamedTuple):
    """As in `SplatSurface`."""

    vertices: np.ndarray
    faces: np.ndarray
    colors: np.ndarray


class Fusion(NamedTuple):
    mesh: MeshPart
    is_outside: np.ndarray  # (N,) bool: the Gaussian is left for another grid.
    is_unfused: np.ndarray  # (N,) bool: it is in the grid, and keeps its own depth.


def fuse(
    ellipsoids: Ellipsoids, grid: VoxelGrid, finer_grids: Sequence[VoxelGrid], report_progress: ReportProgress
) -> Fusion:
    """The boxes of `finer_grids` have their surfaces already, and are left empty."""
    dexels, votes = scan(ellipsoids, grid)
    report_progress(0.3)
    opaque = opaque_nodes(votes)
    del votes
    solid, thin = occupancy_of(opaque)
    del opaque
    _clear_boxes(solid, grid, finer_grids)
    covered = dilated(solid)
    sizes = np.sqrt(ellipsoids.sorted_scales()[1:].prod(axis=0)) / np.float32(grid.voxel)
    quads, vertex_count = surface_net(solid, dexels)
    shape = local_shape(quads, vertex_count, sizes)
    planes = find_planes(quads, vertex_count, shape)
    report_progress(0.5)
    flat = flatten_planes(solid, dexels, sizes, quads, planes)
    behind = np.full(len(shape.fog), NO_PLANE)
    if len(flat.equations):
        del quads, shape, planes
        tidy(Occupancy(solid, thin), flat.owners)
        _clear_boxes(solid, grid, finer_grids)
        quads, vertex_count = surface_net(solid, dexels)
        shape = local_shape(quads, vertex_count, sizes)
        labels, behind = owned_quads(quads, flat)
        counts = np.bincount(labels + 1, minlength=len(flat.equations) + 1)[1:]
        planes = find_planes(
            quads, vertex_count, shape, Planes(labels, flat.equations, flat.tolerances, counts)
        )
    del flat, solid
    report_progress(0.7)
    _cover_fog(quads, planes, covered, thin)
    is_outside, is_unfused = _classify(ellipsoids, grid, covered, thin)
    del covered, thin
    vertices, on_planes = _place_vertices(quads, vertex_count, planes, behind)
    faces = decimate(quads, vertices, on_planes, planes, shape)
    report_progress(0.95)
    mesh = _finish_mesh(vertices, faces, dexels, ellipsoids.colors, grid)
    return Fusion(mesh, is_outside, is_unfused)


def _clear_boxes(solid: np.ndarray, grid: VoxelGrid, others: Sequence[VoxelGrid]) -> None:
    for other in others:
        nodes = np.argwhere(solid)
        points = other.from_asset(grid.to_asset(nodes))
        is_within = other.contains(points, _SEAM_OVERLAP * grid.voxel / other.voxel)
        solid[tuple(nodes[is_within].T)] = False


def _place_vertices(
    quads: QuadMesh, count: int, planes: Planes, behind: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and the planes that each is on. `behind` has the plane that hides each quad."""
    weights = np.where(quads.thicknesses >= 0, 1, _UNMEASURED_WEIGHT).astype(np.float32)
    vertices = vertex_means(quads.corners, quads.points, weights, count)
    ones = np.ones_like(weights)
    centers = vertex_means(quads.corners, quads.points, ones, count)
    # A vertex with no crossing near it would show the grid's steps, so it follows its neighbours.
    is_unmeasured = np.ones(count, bool)
    is_unmeasured[quads.corners[quads.thicknesses >= 0]] = False
    for _ in range(_RELAXATIONS):
        relaxed = vertex_means(quads.corners, quad_means(quads.corners, vertices), ones, count)
        np.copyto(vertices, relaxed, where=is_unmeasured[:, None])
    vertices = vertices.astype(float)
    on_planes = snap_vertices(planes, *incidence(quads.corners, count), centers, vertices)
    # The back of a foggy sheet must not come through its front.
    hiding = np.full(count, NO_PLANE)
    hiding[quads.corners[behind != NO_PLANE]] = behind[behind != NO_PLANE, None]
    hidden = np.flatnonzero(hiding != NO_PLANE)
    equations = planes.equations[hiding[hidden]]
    heights = np.einsum("vc,vc->v", vertices[hidden], equations[:, :3]) - equations[:, 3]
    is_through = heights > 1e-6
    through = hidden[is_through]
    vertices[through] -= heights[is_through, None] * equations[is_through, :3]
    on_planes[through] = NO_PLANE
    return vertices, on_planes


def _finish_mesh(
    vertices: np.ndarray, faces: np.ndarray, dexels: Dexels, palette: np.ndarray, grid: VoxelGrid
) -> MeshPart:
    """Drop the faces with no area and the vertices with no face, and colour the faces."""
    corners = vertices[faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    has_area = abs(normals).sum(axis=1) > 1e-6
    samples = np.clip(_FACE_SAMPLES @ corners[has_area], 0, dexels.shape - 1)
    colors = _face_colors(dexels, palette, samples, normals[has_area])
    used, indices = np.unique(faces[has_area], return_inverse=True)
    return MeshPart(grid.to_asset(vertices[used]), indices.reshape(-1, 3), np.rint(colors))


@kernel
def _face_colors(dexels: Dexels, palette: np.ndarray, samples: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Average the colours of the Gaussians at the crossings that lie nearest to each face's sample points."""
    dexels = borrow(dexels)
    colors = np.full((len(samples), 3), 127.0)
    for face in range(len(samples)):
        total = 0.0
        for sample in range(samples.shape[1]):
            for axis in range(3):
                row = int(samples[face, sample, ROW_AXES[axis]] + 0.5)
                column = int(samples[face, sample, COLUMN_AXES[axis]] + 0.5)
                position = samples[face, sample, axis]
                sign = i64(1 if normals[face, axis] > 0 else -1)
                crossing = nearest_crossing(dexels, axis, row, column, position, sign)
                weight = (normals[face, axis] ** 2 + 1e-4) / (1 + abs(crossing.position - position)) ** 4
                total += weight
                for channel in range(3 if weight else 0):  # A running mean.
                    colors[face, channel] += (
                        (palette[crossing.gaussian, channel] - colors[face, channel]) * weight / total
                    )
    return colors


def _classify(
    ellipsoids: Ellipsoids, grid: VoxelGrid, covered: np.ndarray, thin: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of `Fusion`."""
    points = grid.from_asset(ellipsoids.means)
    highest = np.array(grid.shape) - 1
    is_outside = ~grid.contains(points)
    nodes = np.rint(np.clip(points, 0, highest)).astype(np.int32)
    is_beside = is_outside & ((points > 0) & (points < highest)).all(axis=1)
    del points
    if is_beside.any():
        # Where the box cuts a surface, those just within it go on too, or a crack would show there.
        seam = np.zeros_like(covered)
        seam[tuple(np.clip(nodes[is_beside], BORDER, highest - BORDER).T)] = True
        is_outside |= dilated(seam)[tuple(nodes.T)]
    scales = ellipsoids.sorted_scales()[1] / grid.voxel
    is_covered = covered[tuple(nodes.T)]
    # A wide Gaussian belongs to a surface that it reaches.
    wide = np.flatnonzero(~is_covered & (scales > _THIN_SCALE_MAX))
    for step in np.vstack([np.eye(3), -np.eye(3)]):
        reached = np.rint(np.clip(nodes[wide] + scales[wide, None] * step, 0, highest)).astype(np.int32)
        is_covered[wide] |= covered[tuple(reached.T)]
    is_thin = thin[tuple(nodes.T)] & (scales <= _THIN_SCALE_MAX)
    is_fog = ellipsoids.opacities < np.where(scales > _FOG_SCALE_MIN, _FOG_OPACITY_MAX, _HAZE_OPACITY_MAX)
    is_fog &= ~dilated(thin)[tuple(nodes.T)] & covered.any()
    return is_outside, ~is_outside & (is_thin | ~(is_covered | is_fog))


@kernel
def _cover_fog(quads: QuadMesh, planes: Planes, covered: np.ndarray, thin: np.ndarray) -> None:
    """Mark the nodes in the fog before each plane as covered, and as not thin."""
    quads, planes = borrow((quads, planes))
    for quad in range(len(planes.labels)):
        plane = planes.labels[quad]
        if plane == NO_PLANE:
            continue
        height = -planes.equations[plane, 3]
        for axis in range(3):
            height += planes.equations[plane, axis] * quads.points[quad, axis]
        for step in range(int(_FOG_HEIGHT_PER_TOLERANCE * planes.tolerances[plane] - height + 1)):
            index = 0
            for axis in range(3):
                node = int(quads.points[quad, axis] + step * planes.equations[plane, axis] + 0.5)
                index = index * covered.shape[axis] + min(max(node, 0), covered.shape[axis] - 1)
            covered.flat[index] = True
            thin.flat[index] = False
