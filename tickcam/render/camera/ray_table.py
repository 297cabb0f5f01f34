"""The ray of every pixel. Inverting a lens is slow, so most rays are interpolated bicubically from a grid."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tickcam.calib.lens import Lens
from tickcam.render.kernels.simd import LANES

_CELL_PX = 8  # The spacing of the grid's nodes.
# A cell is unprojected pixel by pixel if its centre's error is greater, in pixels at the image's centre.
_ERROR_MAX_PX = 1e-3
_CELLS_AT_ONCE = 128  # Keeps the temporaries in cache.


def ray_table(lens: Lens) -> np.ndarray:
    """Return `StitchTable.rays`. They run past the last row and column, for differences and SIMD loads."""
    intrinsics = lens.intrinsics
    weights = _cubic_weights()
    across = (intrinsics.width + LANES) // _CELL_PX + 1
    down = intrinsics.height // _CELL_PX + 1
    nodes = _unproject_grid(lens, np.arange(-1, across + 2) * _CELL_PX, np.arange(-1, down + 2) * _CELL_PX)
    node_rows = (sliding_window_view(nodes, 4, axis=2) @ weights.T).reshape(down + 3, -1)
    table = np.empty((down * _CELL_PX, 3, across * _CELL_PX), np.float32)
    for row, cells in enumerate(table.reshape(down, _CELL_PX, -1)):
        cells[:] = weights @ node_rows[row : row + 4]

    half = _CELL_PX // 2
    centers = _unproject_grid(lens, np.arange(across) * _CELL_PX + half, np.arange(down) * _CELL_PX + half)
    errors = np.abs(table[half::_CELL_PX, :, half::_CELL_PX] - centers).max(axis=1)
    is_accurate = errors * max(lens.axial_focals()) < _ERROR_MAX_PX
    has_valid_node = sliding_window_view(np.isfinite(nodes[:, 0]), (4, 4)).any(axis=(2, 3))
    _unproject_cells(lens, table, np.argwhere(~is_accurate & (has_valid_node | np.isfinite(centers[:, 0]))))
    return table[: intrinsics.height + 1]


def _cubic_weights() -> np.ndarray:
    """Return, for each pixel across a cell, the weights of the cubic through the nodes -1, 0, 1 and 2."""
    return np.vander(np.arange(_CELL_PX) / _CELL_PX, 4) @ np.linalg.inv(np.vander(np.arange(-1.0, 3.0)))


def _unproject_grid(lens: Lens, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return lens.unproject(np.stack(np.meshgrid(columns, rows), axis=-1)).transpose(0, 2, 1)


def _unproject_cells(lens: Lens, table: np.ndarray, cells: np.ndarray) -> None:
    offsets = np.indices((_CELL_PX, _CELL_PX)).reshape(2, -1).T
    for start in range(0, len(cells), _CELLS_AT_ONCE):
        pixels = (cells[start : start + _CELLS_AT_ONCE, None] * _CELL_PX + offsets).reshape(-1, 2)
        table[pixels[:, 0], :, pixels[:, 1]] = lens.unproject(pixels[:, ::-1])
