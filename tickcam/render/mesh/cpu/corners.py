"""Where a triangle's corners lie in `corners`, for a packed mesh and for a height field's grid."""

from tickcam.render.height_grid import BLOCK_COLUMNS, BLOCK_ROWS
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import inline
from tickcam.render.kernels.pointers import floats_at
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.vec3 import Float3, scaled
from tickcam.render.mesh.cpu.records import Record

CLUSTER_SIZE = 32  # Also the triangles in a block of a height field.


@inline
def axis_stride(mesh: Record) -> int:
    """Return the step from a corner's x to its y, and on to its z."""
    return mesh.grid_points if mesh.grid_columns else LANES


@inline
def corner_indices(mesh: Record, triangle: int) -> tuple[int, int, int]:
    """Return the index of each corner's x. Within a group of eight, the next triangle's are one further."""
    columns = mesh.grid_columns
    if not columns:
        first = (triangle & -LANES) * 9 + (triangle & (LANES - 1))
        return first, first + 3 * LANES, first + 6 * LANES
    if triangle < mesh.grid_points:
        return triangle, triangle + 1, triangle + columns + 1
    first = triangle - mesh.grid_points
    return first, first + columns + 1, first + columns


@inline
def corner_at(mesh: Record, index: int) -> Float3:
    """Return the corner whose x has this index, in float64."""
    values, stride = floats_at(mesh.corners), axis_stride(mesh)
    return scaled((values[index], values[index + stride], values[index + 2 * stride]), 1.0)


@inline
def corner_index_vectors(mesh: Record, triangles: Vector) -> tuple[Vector, Vector, Vector]:
    """As `corner_indices`, for a triangle in each lane."""
    columns = mesh.grid_columns
    if not columns:
        first = (triangles & -LANES) * 9 + (triangles & (LANES - 1))
        return first, first + 3 * LANES, first + 6 * LANES
    is_lower = triangles < mesh.grid_points
    first = simd.where(is_lower, triangles, triangles - mesh.grid_points)
    opposite = first + (columns + 1)
    return first, simd.where(is_lower, first + 1, opposite), simd.where(is_lower, opposite, first + columns)


@inline
def group_start(mesh: Record, cluster: int, group: int) -> int:
    """Return the first triangle in one of a cluster's groups of eight."""
    columns = mesh.grid_columns
    if not columns:
        return cluster * CLUSTER_SIZE + group * LANES
    down, across = divmod(cluster, columns // BLOCK_COLUMNS)
    is_upper, row = divmod(group, BLOCK_ROWS)
    return (down * BLOCK_ROWS + row) * columns + across * BLOCK_COLUMNS + is_upper * mesh.grid_points
