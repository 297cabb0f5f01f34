"""The ray of every pixel. Inverting a lens is slow, so most are interpolated from a lattice."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tickcam.calib.lens import Lens
from tickcam.render.camera.records import LANES

CELL = 8  # Pixels between the nodes of the lattice.
ERROR_MAX_PX = 1e-3  # A cell whose middle is farther off, in pixels of the image's centre, is solved in full.
_CELLS_AT_ONCE = 128  # Keeps the temporaries in cache.


def _cubic_weights() -> np.ndarray:
    """Return the (CELL, 4) weights of the cubic through the nodes -1, 0, 1 and 2 for each pixel of a cell."""
    return np.vander(np.arange(CELL) / CELL, 4) @ np.linalg.inv(np.vander(np.arange(-1.0, 3.0)))


def ray_table(lens: Lens) -> np.ndarray:
    """Return `Mosaic.rays`. They run past the last row and column, for differences and for whole vectors."""
    k, weights = lens.intrinsics, _cubic_weights()
    across, down = (k.width + LANES) // CELL + 1, k.height // CELL + 1
    nodes = _on_grid(lens, np.arange(-1, across + 2) * CELL, np.arange(-1, down + 2) * CELL)
    wide = (sliding_window_view(nodes, 4, axis=2) @ weights.T).reshape(down + 3, -1)
    table = np.empty((down * CELL, 3, across * CELL), np.float32)
    for row, cells in enumerate(table.reshape(down, CELL, -1)):
        cells[:] = weights @ wide[row : row + 4]

    middles = _on_grid(lens, np.arange(across) * CELL + CELL // 2, np.arange(down) * CELL + CELL // 2)
    errors = np.abs(table[CELL // 2 :: CELL, :, CELL // 2 :: CELL] - middles).max(axis=1)
    near_valid = sliding_window_view(np.isfinite(nodes[:, 0]), (4, 4)).any(axis=(2, 3))
    doubtful = ~(errors * max(lens.axial_focals()) < ERROR_MAX_PX) & (near_valid | np.isfinite(middles[:, 0]))
    _solve_cells(lens, table, np.argwhere(doubtful))
    return table[: k.height + 1]


def _on_grid(lens: Lens, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return lens.unproject(np.stack(np.meshgrid(columns, rows), axis=-1)).transpose(0, 2, 1)


def _solve_cells(lens: Lens, table: np.ndarray, cells: np.ndarray) -> None:
    offsets = np.indices((CELL, CELL)).reshape(2, -1).T
    for start in range(0, len(cells), _CELLS_AT_ONCE):
        places = (cells[start : start + _CELLS_AT_ONCE, None] * CELL + offsets).reshape(-1, 2)
        table[places[:, 0], :, places[:, 1]] = lens.unproject(places[:, ::-1])
