"""A height field as a grid of vertices with implicit triangles, shared by cameras and lidars.

The grid has a border of vertices at the depth of the base, so the side walls are ordinary cells. A last row
returns to the first y and forms the underside. Cells that only pad the grid have no area.

Vertices v, v + 1, v + columns and v + columns + 1 make a cell. Its lower triangle has the index v, and its
upper one v + points. So a corner of eight neighbouring triangles is one SIMD load for each axis.
"""

from dataclasses import dataclass

import numpy as np

from tickcam.errors import SceneError
from tickcam.scene.arrays import Arrays
from tickcam.scene.assets import Assets
from tickcam.scene.height_fields import is_within_limits

# Cells are culled in blocks of this size.
BLOCK_COLUMNS = 8
BLOCK_ROWS = 2


@dataclass(frozen=True)
class HeightGrid:
    vertices: np.ndarray  # (3, rows, columns) float32: x, y and z.

    @property
    def columns(self) -> int:
        return self.vertices.shape[2]

    @property
    def points(self) -> int:
        return self.vertices[0].size

    def block_starts(self) -> np.ndarray:
        """Return the first vertex of each block, row by row, as int32."""
        rows = np.arange(0, self.vertices.shape[1] - 1, BLOCK_ROWS, dtype=np.int32)
        columns = np.arange(0, self.columns - 1, BLOCK_COLUMNS, dtype=np.int32)
        return np.add.outer(rows * self.columns, columns).ravel()


def height_grid(digest: str, assets: Assets) -> HeightGrid:
    return assets.derived("height grid", [digest], lambda: _build(assets.stored_arrays(digest)))


def _build(field: Arrays) -> HeightGrid:
    heights = field["heights"]
    size = field["size"]
    has_valid_shape = (
        heights.ndim == 2 and heights.size and is_within_limits(*heights.shape) and size.shape == (4,)
    )
    if not (has_valid_shape and np.isfinite(heights).all() and np.isfinite(size).all()):
        raise SceneError("A height field needs a finite size and a grid of finite heights. Check its data.")
    half_x, half_y, top, base = size
    rows, columns = heights.shape
    xs = _axis_coordinates(half_x, columns, BLOCK_COLUMNS)
    # The underside has its own row of blocks, or the boxes around the last blocks would span the terrain.
    ys = np.append(_axis_coordinates(half_y, rows, BLOCK_ROWS), [-half_y] * BLOCK_ROWS)
    vertices = np.empty((3, len(ys), len(xs)), np.float32)
    vertices[0] = xs
    vertices[1] = ys[:, None]
    vertices[2] = -base
    np.multiply(heights, top, out=vertices[2, 1 : rows + 1, 1 : columns + 1], dtype=np.float64)
    return HeightGrid(vertices)


def _axis_coordinates(half_length: float, points: int, block: int) -> np.ndarray:
    """Return the coordinates along one axis, with the first and last repeated up to whole blocks."""
    padding = -(points + 1) % block
    return np.pad(np.linspace(-half_length, half_length, points), (1, 1 + padding), mode="edge")
