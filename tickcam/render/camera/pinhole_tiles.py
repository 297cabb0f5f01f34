"""Divides lenses' images into the cheapest grids of tiles, each with a pinhole camera fitted to it."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tickcam.calib.intrinsics import Intrinsics
from tickcam.calib.lens import Lens, is_pinhole, lens_of
from tickcam.render.camera.general_lens import TERMS
from tickcam.render.camera.tile_fit import (
    LENS,
    STRIPS,
    STRIPS_MAX,
    TILE,
    VIEW_COST,
    Lenses,
    cheapest_grids,
    fit_tiles,
)
from tickcam.render.kernels.simd import LANES
from tickcam.render.kernels.threads import run_tasks

TILINGS_CACHED = 16  # Each holds 12 bytes a pixel.

_CELL_PX = 8  # The spacing of the nodes from which rays are interpolated.
# A cell is unprojected pixel by pixel if its centre's error is greater, in pixels at the image's centre.
_ERROR_MAX_PX = 1e-3
_CELLS_AT_ONCE = 128  # Keeps the temporaries in cache.

# Parallel pinholes sort and project Gaussians alike, so they are used up to this angle from the axis.
_PARALLEL_DEG_MAX = 55
# Colours cross-fade to this far on each side of a seam. Aimed pinholes need more, as they differ on splats.
_PARALLEL_FADE_PX = 4
_AIMED_FADE_DEG = 3
_AIMED_FADE_PX_MAX = 16

# The fraction of the image's resolution that pinholes need far from the axis, where real lenses are soft too.
_SOFT_RESOLUTION = 0.8
# That softness is finer than a small image's pixels, so it sets in between these lengths of the longer side.
_SOFT_SIDES_PX = (256, 512)

# The candidate cuts along one side. Each makes an odd number of strips, so that no seam crosses the centre.
_CUTS = [(0, 1), (0, 0.2, 0.8, 1), (0, 0.12, 0.3, 0.7, 0.88, 1)]
_CUTS += [tuple(np.linspace(0, 1, count + 1)) for count in (3, 5, 7, STRIPS_MAX)]

_LENSES_PER_THREAD = 32  # Fewer take less time than waking a thread.

_NO_RAYS = np.empty((0, 3, 0), np.float32)
_NO_TERMS = np.empty((0, len(TERMS)), np.float32)


class Tilings(NamedTuple):
    """The tiles of L lenses of one size: lens by lens, and then row by row of its grid."""

    grids: np.ndarray  # (L, 2) STRIPS: the columns and the rows.
    tiles: np.ndarray  # TILE
    # (tiles, height, 2, 2) float32: the least and the greatest slope in each row; NaN with no valid pixel.
    row_slopes: np.ndarray

    @property
    def tile_counts(self) -> np.ndarray:
        return _tile_counts(self.grids)


@dataclass(frozen=True)
class LensTiling:
    """One lens's tiles and rays."""

    tilings: Tilings
    rays: np.ndarray  # As in `StitchTable`.
    column_weights: np.ndarray  # As in `StitchTable`.
    row_weights: np.ndarray  # (rows of tiles, height) float64. Those of all strips sum to 1.


@functools.lru_cache(maxsize=TILINGS_CACHED)
def tiling_of(intrinsics: Intrinsics) -> LensTiling:
    lens = lens_of(intrinsics)
    rays = _ray_table(lens)
    # For each column and each row, the cosine of its widest ray.
    cosines = [np.fmin.reduce(rays[: intrinsics.height, 2, : intrinsics.width], axis=axis) for axis in (0, 1)]
    valid = [np.flatnonzero(np.isfinite(each)).tolist() or [0] for each in cosines]
    records = lens_records(
        np.array([lens.axial_focals()]),
        np.array([(intrinsics.cx, intrinsics.cy)]),
        np.fmin.reduce(cosines[0], keepdims=True),
        np.array([is_pinhole(intrinsics)]),
    )
    lenses = Lenses(records, rays, _NO_TERMS, _softest(intrinsics.width, intrinsics.height))
    candidates = _candidate_grids(*((each[0], each[-1] + 1) for each in valid))
    tilings = _fit_tiles(lenses, _cheapest_grids(lenses, candidates), intrinsics.height)
    columns, rows = tilings.grids[0]
    column_weights = _strip_weights(columns, rays.shape[2]).astype(np.float32)
    return LensTiling(tilings, rays, column_weights, _strip_weights(rows, intrinsics.height))


def tile_regular_lenses(records: np.ndarray, terms: np.ndarray, width: int, height: int) -> Tilings:
    """Return the tiles that `tiling_of` would, from a few rays of each lens. See `general_lens`."""
    lenses = Lenses(records, _NO_RAYS, terms, _softest(width, height))
    candidates = _candidate_grids((0, width), (0, height))
    # One tile usually costs less than the views alone of the next grid, and then there is no need to search.
    grids = candidates[:1].repeat(len(records), axis=0)
    tilings = _fit_tiles(lenses, grids, height)
    is_costly = tilings.tiles["cost"] > VIEW_COST * (_tile_counts(candidates)[1] - 1)
    is_costly &= records["is_pinhole"] == 0
    if not is_costly.any():
        return tilings
    costly = lenses._replace(records=records[is_costly], terms=terms[is_costly])
    grids[is_costly] = _cheapest_grids(costly, candidates)
    return _fit_tiles(lenses, grids, height)


def lens_records(
    axial_focals: np.ndarray, principal_points: np.ndarray, widest_cosines: np.ndarray, pinholes: np.ndarray
) -> np.ndarray:
    """Return (L,) LENS."""
    is_aimed = ~pinholes & (widest_cosines < math.cos(math.radians(_PARALLEL_DEG_MAX)))
    aimed_fades_px = np.ceil(axial_focals.max(axis=1) * math.radians(_AIMED_FADE_DEG))
    records = np.empty(len(pinholes), LENS)
    records["axial_focals"] = axial_focals
    records["principal_point"] = principal_points
    records["fade_px"] = np.where(is_aimed, np.minimum(aimed_fades_px, _AIMED_FADE_PX_MAX), _PARALLEL_FADE_PX)
    records["is_aimed"] = is_aimed
    records["is_pinhole"] = pinholes
    return records


def join_tilings(parts: Sequence[Tilings]) -> Tilings:
    return parts[0] if len(parts) == 1 else Tilings(*map(np.concatenate, zip(*parts, strict=True)))


def _cheapest_grids(lenses: Lenses, candidates: np.ndarray) -> np.ndarray:
    grids = np.empty((len(lenses.records), 2), STRIPS)
    run_tasks(cheapest_grids, lenses, candidates, grids, threads_max=1 + len(grids) // _LENSES_PER_THREAD)
    return grids


def _fit_tiles(lenses: Lenses, grids: np.ndarray, height: int) -> Tilings:
    counts = _tile_counts(grids)
    tiles = np.zeros(counts.sum(), TILE)
    row_slopes = np.full((len(tiles), height, 2, 2), np.nan, np.float32)
    arrays = grids, np.cumsum(counts) - counts, tiles, row_slopes
    run_tasks(fit_tiles, lenses, *arrays, threads_max=1 + len(grids) // _LENSES_PER_THREAD)
    return Tilings(grids, tiles, row_slopes)


def _tile_counts(grids: np.ndarray) -> np.ndarray:
    return grids["count"][:, 0] * grids["count"][:, 1]


def _softest(width: int, height: int) -> float:
    """Return `Lenses.softest`. The sides are those of the table of rays, with its few pixels of padding."""
    longer_side = max(_cells_across(width) * _CELL_PX, height + 1)
    return float(np.interp(longer_side, _SOFT_SIDES_PX, [1, _SOFT_RESOLUTION]))


@functools.lru_cache(maxsize=TILINGS_CACHED)
def _candidate_grids(columns: tuple[int, int], rows: tuple[int, int]) -> np.ndarray:
    """Return (N, 2) STRIPS from the coarsest on, for the start and stop of the valid columns and rows."""
    sides = ([_strips(*side, cuts) for cuts in _CUTS] for side in (columns, rows))
    grids = np.array([list(grid) for grid in itertools.product(*sides)], STRIPS)
    return grids[np.argsort(_tile_counts(grids), kind="stable")]


def _strips(start: int, stop: int, cuts: tuple[float, ...]) -> tuple[int, int, list[int]]:
    """Return the fields of STRIPS, with the widest fade that fits."""
    edges = sorted({start + round(cut * (stop - start)) for cut in cuts})
    padding = [stop] * (STRIPS_MAX + 1 - len(edges))
    return len(edges) - 1, int(np.diff(edges).min()) // 2, edges + padding


def _strip_weights(strips: np.void, length: int) -> np.ndarray:
    """Return (strips, length): each one's share of each pixel's colour."""
    edges = strips["edges"][: strips["count"] + 1, None]
    fade_px = strips["fade_px"]
    pixels = np.arange(length)
    shares_past = ((pixels - edges + fade_px + 0.5) / (2 * fade_px or 0.5)).clip(0, 1)
    shares_past[[0, -1]] = pixels >= edges[[0, -1]]  # The outer edges do not fade.
    return shares_past[:-1] - shares_past[1:]


def _cells_across(width: int) -> int:
    return (width + LANES) // _CELL_PX + 1


def _ray_table(lens: Lens) -> np.ndarray:
    """Return `StitchTable.rays`. They run past the last row and column, for differences and SIMD loads.

    Inverting a lens is slow, so most rays are interpolated bicubically between nodes that are unprojected.
    """
    intrinsics = lens.intrinsics
    weights = _cubic_weights()
    across = _cells_across(intrinsics.width)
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
