"""Finds small, crisply modelled things that a scene's grid is too coarse for, such as a mug in a room."""

import numpy as np

from tickcam.render.surface.ellipsoids import Ellipsoids
from tickcam.render.surface.grid import VoxelGrid

# Lengths are in voxels.
_SCALE_MAX = 0.25
_CELL = 2
_CELL_COUNT_MIN = 8
_OPACITY_MIN = 0.8
# Of a cell's fine Gaussians. A capture has fine ones too, as texture on its surfaces, but many are faint.
_CRISP_SHARE_MIN = 0.95
_CRISP_COUNT_SHARE_MIN = 0.5  # Of all fine Gaussians.
_AREA_SHARE_MAX = 0.2  # Any more, and they are the scene itself.


def find_details(ellipsoids: Ellipsoids, grid: VoxelGrid) -> np.ndarray:
    """Return a mask of the opaque Gaussians that are much finer than a voxel, and lie in clusters."""
    _, middle, greatest = ellipsoids.sorted_scales()
    is_fine = greatest < _SCALE_MAX * grid.voxel
    is_crisp = ellipsoids.opacities[is_fine] >= _OPACITY_MIN
    is_detail = np.zeros(len(is_fine), bool)
    if is_crisp.sum() <= _CRISP_COUNT_SHARE_MIN * len(is_crisp):
        return is_detail
    nodes = np.clip(grid.from_asset(ellipsoids.means[is_fine]), 0, np.array(grid.shape) - 1).astype(int)
    keys = np.ravel_multi_index(tuple(nodes.T // _CELL), grid.shape)
    _, cells, counts = np.unique(keys, return_inverse=True, return_counts=True)
    is_chosen = (counts >= _CELL_COUNT_MIN) & (np.bincount(cells, is_crisp) >= _CRISP_SHARE_MIN * counts)
    is_detail[is_fine] = is_chosen[cells]
    areas = middle.astype(float) * greatest
    return is_detail & (areas[is_detail].sum() <= _AREA_SHARE_MAX * areas.sum())
