"""Divides a lens's image into the cheapest grid of tiles, and fits a pinhole camera to each.

The tiles' pinholes are either all parallel to the camera, or each aimed at its own tile. A slope is a ray's
(x / z, y / z) in a pinhole's frame.
"""

import functools
import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tickcam.calib.intrinsics import Intrinsics
from tickcam.calib.lens import Lens, is_pinhole, lens_of
from tickcam.render.kernels.simd import LANES

TILINGS_CACHED = 16  # Each holds 12 bytes a pixel.

_CELL_PX = 8  # The spacing of the nodes from which rays are interpolated.
# A cell is unprojected pixel by pixel if its centre's error is greater, in pixels at the image's centre.
_ERROR_MAX_PX = 1e-3
_CELLS_AT_ONCE = 128  # Keeps the temporaries in cache.

# Parallel pinholes sort and project Gaussians alike, so they are used up to this angle from the axis.
_PARALLEL_DEG_MAX = 55
_AIMED_DEG_MAX = 55  # The widest angle from an aimed pinhole's own axis.
_SLOPE_MAX = 4.0  # Bounds any aimed pinhole, even in the finest grid.
# A back end distorts Gaussians centred well outside the whole image, so an aimed one is at least this wide.
_AIMED_SLOPE_MIN = 0.8
# Colours cross-fade to this far on each side of a seam. Aimed pinholes need more, as they differ on splats.
_PARALLEL_FADE_PX = 4
_AIMED_FADE_DEG = 3
_AIMED_FADE_PX_MAX = 16

# Pinholes match the image's resolution up to the first angle from the camera's axis. From the second on they
# may have a fraction of it, since real lenses are soft there too.
_SHARP_DEG = 15
_SOFT_DEG = 35
_SOFT_RESOLUTION = 0.8
# That softness is finer than a small image's pixels, so it sets in between these lengths of the longer side.
_SOFT_SIDES_PX = (256, 512)
# A part of a tile may be soft if the lens magnifies it more than this over the tile's median, and more than
# the image's centre.
_MAGNIFICATION_MAX = 1.3
_MINIFICATION_MAX = 2.5  # The colour filter averages up to about this many drawn pixels along each axis.
_OVERSCAN_MAX = 16  # Drawn pixels for each of a tile's.

# The costs of one more view and of one aliased pixel, in drawn pixels.
_VIEW_COST = 50_000
_ALIAS_COST = 20
_BORDER_RAD = 0.1  # A view also pays for shapes that cross its border, as if it were this much larger.

_SAMPLES_PER_SIDE = 13
_TIE_BREAKERS = np.array([[0, 0, 1e-9], [1e-9, 1e-12, 0]])  # Give a direction to sums of rays that cancel.

# The candidate cuts along one side. Each makes an odd number of strips, so that no seam crosses the centre.
_CUTS = [(0, 1), (0, 0.2, 0.8, 1), (0, 0.12, 0.3, 0.7, 0.88, 1)]
_CUTS += [tuple(np.linspace(0, 1, count + 1)) for count in (3, 5, 7, 15)]


class TileStrip(NamedTuple):
    """A column or a row of the grid. Neighbours overlap in colour, and not in depth."""

    start: int  # The pixels that it colours.
    stop: int
    depth_start: int  # Those whose depth it gives.
    depth_stop: int
    weights: np.ndarray  # From `start` to `stop`. Those of all strips sum to 1.


@dataclass(frozen=True)
class PinholeTile:
    grid_column: int
    columns: TileStrip
    rows: TileStrip
    R_tile_camera: np.ndarray
    focals: np.ndarray  # (fx, fy)
    row_slopes: np.ndarray  # (rows, 2, 2): the least and the greatest slope in each row.
    image_slopes: np.ndarray  # (2, 2): the same for the pinhole's whole image, of which the tile is a part.


@dataclass(frozen=True)
class LensTiling:
    rays: np.ndarray  # As in `StitchTable`.
    column_weights: np.ndarray  # As in `StitchTable`.
    tiles: tuple[PinholeTile, ...]
    principal_point: np.ndarray  # The lens's (cx, cy).


@dataclass(frozen=True)
class _PinholeFit:
    """A pinhole that is as sharp as a tile, and no sharper."""

    R_tile_camera: np.ndarray
    focals: np.ndarray  # (fx, fy)
    extent: np.ndarray  # Its width and height, in focal lengths.
    aliased_pixels: float  # An estimate.
    cosine_min: float  # Of the widest angle from its axis.


@functools.lru_cache(maxsize=TILINGS_CACHED)
def tiling_of(intrinsics: Intrinsics) -> LensTiling:
    rays = _ray_table(lens_of(intrinsics))
    tiles = _choose_tiles(intrinsics, rays)
    grid_columns = max((tile.grid_column + 1 for tile in tiles), default=0)
    column_weights = np.zeros((grid_columns, rays.shape[2]), np.float32)
    for tile in tiles:
        column_weights[tile.grid_column, tile.columns.start : tile.columns.stop] = tile.columns.weights
    return LensTiling(rays, column_weights, tuple(tiles), np.array([intrinsics.cx, intrinsics.cy]))


def _ray_table(lens: Lens) -> np.ndarray:
    """Return `StitchTable.rays`. They run past the last row and column, for differences and SIMD loads.

    Inverting a lens is slow, so most rays are interpolated bicubically between nodes that are unprojected.
    """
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


def _choose_tiles(intrinsics: Intrinsics, rays: np.ndarray) -> list[PinholeTile]:
    focals = np.array(lens_of(intrinsics).axial_focals())
    # For each column and each row, the cosine of its widest ray.
    cosines = [np.fmin.reduce(rays[: intrinsics.height, 2, : intrinsics.width], axis=axis) for axis in (0, 1)]
    valid = [np.flatnonzero(np.isfinite(each)).tolist() for each in cosines]
    if not valid[0]:
        return []
    pinhole = is_pinhole(intrinsics)
    aimed = not pinhole and bool(np.nanmin(cosines[0]) < math.cos(math.radians(_PARALLEL_DEG_MAX)))
    aimed_fade_px = min(math.ceil(focals.max() * math.radians(_AIMED_FADE_DEG)), _AIMED_FADE_PX_MAX)
    fade_px = aimed_fade_px if aimed else _PARALLEL_FADE_PX
    column_cuts, row_cuts = (
        [_strips(each[0], each[-1] + 1, cuts, fade_px) for cuts in _CUTS] for each in valid
    )
    if pinhole:
        (tile,) = _make_tiles(rays, column_cuts[0], row_cuts[0], focals, aimed)
        return [replace(tile, focals=focals)]
    columns, rows = _cheapest_grid(rays, column_cuts, row_cuts, focals, aimed)
    return _make_tiles(rays, columns, rows, focals, aimed)


def _strips(start: int, stop: int, cuts: tuple[float, ...], fade_px: int) -> list[TileStrip]:
    edges = sorted({start + round(cut * (stop - start)) for cut in cuts})
    fade_px = min(fade_px, int(np.diff(edges).min()) // 2)
    ramp = (np.arange(2 * fade_px) + 0.5) / max(2 * fade_px, 1)
    strips = []
    for depth_start, depth_stop in itertools.pairwise(edges):
        color_start = max(depth_start - fade_px, start)
        color_stop = min(depth_stop + fade_px, stop)
        weights = np.ones(color_stop - color_start)
        if depth_start > start:
            weights[: len(ramp)] = ramp
        if depth_stop < stop:
            weights[::-1][: len(ramp)] = ramp
        strips.append(TileStrip(color_start, color_stop, depth_start, depth_stop, weights))
    return strips


def _cheapest_grid(
    rays: np.ndarray,
    column_cuts: list[list[TileStrip]],
    row_cuts: list[list[TileStrip]],
    focals: np.ndarray,
    aimed: bool,
) -> tuple[list[TileStrip], list[TileStrip]]:
    """Return its columns and rows. Grids are tried from the coarsest on, and the finest is the fallback."""
    grids = sorted(itertools.product(column_cuts, row_cuts), key=lambda grid: len(grid[0]) * len(grid[1]))
    best = grids[-1]
    best_cost = math.inf
    for grid in grids:
        cost = float(_VIEW_COST * len(grid[0]) * len(grid[1]))
        for columns, rows in itertools.product(*grid):
            if cost >= best_cost:
                break
            fit = _fit_pinhole(rays, columns, rows, focals, aimed, thorough=False)
            if fit:
                cost += _drawing_cost(fit, aimed)
        if cost < best_cost:
            best = grid
            best_cost = cost
    return best


def _drawing_cost(fit: _PinholeFit, aimed: bool) -> float:
    if aimed and fit.cosine_min < math.cos(math.radians(_AIMED_DEG_MAX)):
        return math.inf
    return float(np.prod((fit.extent + _BORDER_RAD) * fit.focals)) + _ALIAS_COST * fit.aliased_pixels


def _make_tiles(
    rays: np.ndarray,
    grid_columns: list[TileStrip],
    grid_rows: list[TileStrip],
    focals: np.ndarray,
    aimed: bool,
) -> list[PinholeTile]:
    tiles = []
    # Parallel tiles are parts of one image, so they share this array, which grows to hold them all.
    shared_slopes = np.array([[np.inf] * 2, [-np.inf] * 2])
    for rows, (grid_column, columns) in itertools.product(grid_rows, enumerate(grid_columns)):
        fit = _fit_pinhole(rays, columns, rows, focals, aimed, thorough=True)
        if not fit:
            continue
        row_slopes = _row_slopes(
            rays[rows.start : rows.stop, :, columns.start : columns.stop], fit.R_tile_camera
        )
        image_slopes = shared_slopes
        if aimed:
            row_slopes = row_slopes.clip(-_SLOPE_MAX, _SLOPE_MAX)
            image_slopes = np.array([[-_AIMED_SLOPE_MIN] * 2, [_AIMED_SLOPE_MIN] * 2])
        image_slopes[0] = np.fmin(image_slopes[0], np.fmin.reduce(row_slopes[:, 0]))
        image_slopes[1] = np.fmax(image_slopes[1], np.fmax.reduce(row_slopes[:, 1]))
        tiles.append(
            PinholeTile(grid_column, columns, rows, fit.R_tile_camera, fit.focals, row_slopes, image_slopes)
        )
    return tiles


def _fit_pinhole(
    rays: np.ndarray,
    columns: TileStrip,
    rows: TileStrip,
    axial_focals: np.ndarray,
    aimed: bool,
    thorough: bool,
) -> _PinholeFit | None:
    """Return None for a tile with no valid pixel. Unless `thorough`, a sliver of valid ones may be missed."""
    v, u = _sample_pixels(rays, columns, rows, thorough)
    if not len(v):
        return None
    # (3, samples, 3): each sample's ray, and those of its neighbours to the right and below.
    stencils = rays[[v, v, v + 1], :, [u, u + 1, u]].astype(np.float64)
    R_tile_camera = _aim_at(stencils) if aimed else np.eye(3)
    in_tile = stencils @ R_tile_camera.T
    slopes = in_tile[..., :2] / np.maximum(in_tile[..., 2:], 1e-3)
    right, down = slopes[1:] - slopes[0]  # The Jacobian of the slope by the pixel.
    with np.errstate(all="ignore"):
        determinants = np.abs(right[:, 0] * down[:, 1] - right[:, 1] * down[:, 0])
        steps = np.hypot(right, down)
        needed = steps[:, ::-1] / determinants[:, None]  # The focal lengths at which pixels match in size.
    longer_side = max(rays.shape)  # With the table's few pixels of padding.
    softest = np.interp(longer_side, _SOFT_SIDES_PX, [1, _SOFT_RESOLUTION])
    needed *= np.interp(-stencils[0, :, 2:], -np.cos(np.radians([_SHARP_DEG, _SOFT_DEG])), [1, softest])
    needed = np.sort(needed[np.isfinite(needed).all(axis=1)], axis=0)
    focals = axial_focals
    if len(needed):
        focals = np.minimum(needed[-1], np.maximum(focals, _MAGNIFICATION_MAX * needed[len(needed) // 2]))
    area = (columns.stop - columns.start) * (rows.stop - rows.start)
    valid_area = min(len(v) / _SAMPLES_PER_SIDE**2, 1) * area
    extent = np.ptp(slopes[0].clip(-_SLOPE_MAX, _SLOPE_MAX), axis=0)
    return _PinholeFit(
        R_tile_camera=R_tile_camera,
        focals=focals / np.sqrt(max(np.prod(extent * focals) / (_OVERSCAN_MAX * area), 1)),
        extent=extent,
        aliased_pixels=valid_area * float((steps * focals > _MINIFICATION_MAX).any(axis=1).mean()),
        cosine_min=float(in_tile[0, :, 2].min()),
    )


def _sample_pixels(
    rays: np.ndarray, columns: TileStrip, rows: TileStrip, thorough: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return v and u of the valid pixels on a coarse grid; if those are few and `thorough`, of all."""
    fractions = np.linspace(0, 1, _SAMPLES_PER_SIDE)
    v = (rows.start + fractions * (rows.stop - 1 - rows.start) + 0.5).astype(np.intp)
    u = (columns.start + fractions * (columns.stop - 1 - columns.start) + 0.5).astype(np.intp)
    down, across = np.nonzero(np.isfinite(rays[v[:, None], 0, u]))
    if len(down) >= _SAMPLES_PER_SIDE or not thorough:
        return v[down], u[across]
    down, across = np.nonzero(np.isfinite(rays[rows.start : rows.stop, 0, columns.start : columns.stop]))
    return rows.start + down, columns.start + across


def _aim_at(stencils: np.ndarray) -> np.ndarray:
    """Return the rotation whose z is the mean of the rays, and whose x runs along the image's rows."""
    z = _normalize(stencils[0].sum(axis=0) + _TIE_BREAKERS[0])
    along_rows = np.nansum(stencils[1] - stencils[0], axis=0) + _TIE_BREAKERS[1]
    x = _normalize(along_rows - (along_rows @ z) * z)
    return np.array([x, np.cross(z, x), z])


def _normalize(vector: np.ndarray) -> np.ndarray:
    return vector / np.sqrt(vector @ vector)


def _row_slopes(rays: np.ndarray, R_tile_camera: np.ndarray) -> np.ndarray:
    """Return `PinholeTile.row_slopes` of a tile's rays; NaN for a row with no valid pixel."""
    bounds = np.empty((len(rays), 2, 2))
    rotation = R_tile_camera.astype(np.float32)
    for row in range(0, len(rays), 16):  # A few rows at a time keep the temporaries in cache.
        in_tile = rotation @ rays[row : row + 16]
        slopes = in_tile[:, :2] / np.maximum(in_tile[:, 2:], 1e-9)
        bounds[row : row + 16, 0] = np.fmin.reduce(slopes, axis=2)
        bounds[row : row + 16, 1] = np.fmax.reduce(slopes, axis=2)
    return bounds
