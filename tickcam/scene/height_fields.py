"""Height field assets, and their conversion to a triangle mesh.

The asset holds `heights`, (rows, columns) float32 with rows along y, and `size`, four float64 as in MuJoCo:
the half-lengths along x and y, the elevation at a height of 1, and the depth of the base below z = 0.
"""

import numpy as np

from tickcam.scene.arrays import Arrays

# Kernels index the coordinates of a field's vertices, with a border of a few more, in int32.
CELLS_MAX = 1 << 26
SIDE_MAX = 1 << 20


def is_height_field(stored: Arrays) -> bool:
    return "heights" in stored


def is_within_limits(rows: int, columns: int) -> bool:
    return (rows - 1) * (columns - 1) <= CELLS_MAX and max(rows, columns) <= SIDE_MAX


def height_field_mesh(field: Arrays) -> Arrays:
    """Return the mesh of the terrain, its side walls and base. Cells are split as in MuJoCo's collider."""
    half_x, half_y, top, base = field["size"]
    z = field["heights"] * top
    rows, columns = z.shape
    xs = np.linspace(-half_x, half_x, columns)
    ys = np.linspace(-half_y, half_y, rows)
    surface = np.dstack([*np.meshgrid(xs, ys), z]).reshape(-1, 3)

    def triangulate_quads(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> np.ndarray:
        return np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)

    grid = np.arange(rows * columns).reshape(rows, columns)
    edges = [grid[0], grid[:, -1], grid[-1, ::-1], grid[::-1, 0]]  # Anticlockwise from above.
    rim = np.concatenate(edges)
    # The walls' bottom vertices follow the surface's, one below each vertex of each edge.
    bottoms = np.split(len(surface) + np.arange(len(rim)), np.cumsum([len(edge) for edge in edges[:-1]]))
    walls = [
        triangulate_quads(bottom[:-1], bottom[1:], edge[1:], edge[:-1])
        for edge, bottom in zip(edges, bottoms, strict=True)
    ]
    floor = triangulate_quads(*(bottom[0] for bottom in reversed(bottoms)))
    terrain = triangulate_quads(grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1])
    vertices = np.vstack([surface, surface[rim] * (1, 1, 0) - (0, 0, base)])
    faces = np.vstack([terrain, *walls, floor])
    a, b, c = vertices[faces.T]
    normals = np.cross(b - a, c - a)  # MuJoCo shades each triangle flat.
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300)
    return {
        "vertices": vertices.astype(np.float32),
        "normals": normals.astype(np.float32),
        "faces": faces.astype(np.int32),
        "face_normals": np.arange(len(faces), dtype=np.int32).repeat(3).reshape(-1, 3),
    }
