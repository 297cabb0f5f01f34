"""Lists the clusters of Gaussians that each view may see, on the host, so that no count is read back."""

from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import borrow, floats_at, read_only
from tickcam.render.kernels.simd import LANES
from tickcam.render.lod.splats import cells_per_depth
from tickcam.render.splat.frustum import camera_boxes, image_boxes, jacobian_limits
from tickcam.render.splat.gsplat import buffers
from tickcam.render.splat.inputs import FLOAT32_MAX
from tickcam.render.splat.limits import CLIP_M_MIN
from tickcam.render.splat.pixel_filter import center_in_samples, pixel_filter_at
from tickcam.render.splat.transform import SplatTransform, splat_transform
from tickcam.render.view_batch import ViewBatch

# Numba reads no constexpr.
_TILE_WIDTH = buffers.TILE_WIDTH.value
_TILE_HEIGHT = buffers.TILE_HEIGHT.value
_TINT = buffers.TINT.value
_CELLS_PER_DEPTH = buffers.CELLS_PER_DEPTH.value
_CLUSTER_BOUNDS = buffers.CLUSTER_BOUNDS.value
_CHUNKS = buffers.CHUNKS.value


class HostSplats(NamedTuple):
    """A world's placed splats."""

    integers: np.ndarray  # (splats, SPLAT_FIELDS) int64.
    scales: np.ndarray  # (splats,) float64, which float32 can hold.
    cells_m: np.ndarray  # (splats,) float64: the cell of each asset's level 0.


class CulledViews(NamedTuple):
    cameras: np.ndarray  # (views, CAMERA_FIELDS) float32.
    windows: np.ndarray  # (views, WINDOW_FIELDS) int32.
    placements: np.ndarray  # (views, splats, PLACEMENT_FIELDS) float32.
    pairs: np.ndarray  # (pairs, 2) int32: the flat index of a placement, and a cluster of its splat.


class _Camera(NamedTuple):
    """In the order of CAMERA_FIELDS."""

    fx: float
    fy: float
    cx: float
    cy: float
    clip_m: float
    jacobian_x: tuple[float, float]
    jacobian_y: tuple[float, float]
    dilation: float
    blur: float


class _Window(NamedTuple):
    """In the order of WINDOW_FIELDS."""

    first_column: int
    first_row: int
    columns: int
    rows: int
    stack_row: int
    samples: int


def cull(splats: HostSplats, views: ViewBatch, T_cameras_splats: np.ndarray, pairs_max: int) -> CulledViews:
    """Culling ends once it has found more than `pairs_max` pairs, and the pairs are then incomplete."""
    out = CulledViews(
        np.empty((len(views), buffers.CAMERA_FIELDS.value), np.float32),
        np.empty((len(views), buffers.WINDOW_FIELDS.value), np.int32),
        np.empty((len(views), len(splats.scales), buffers.PLACEMENT_FIELDS.value), np.float32),
        np.empty((pairs_max + LANES, 2), np.int32),
    )
    found = _cull_views(
        *splats,
        read_only(views.intrinsics, np.float64),
        read_only(views.sizes, np.int64),
        read_only(views.rects, np.int64),
        read_only(views.splat_clip_m, np.float64),
        views.environments.splat_tints[views.view_environments],
        T_cameras_splats,
        *out,
    )
    return out._replace(pairs=out.pairs[:found])


@inline
def _camera(intrinsics: np.ndarray, size: np.ndarray, clip_m: float) -> tuple[_Camera, int]:
    """Return a view's camera in samples, and the samples along each side of a pixel."""
    samples, dilation, blur = pixel_filter_at(max(intrinsics[0], intrinsics[1]))
    fx = samples * intrinsics[0]
    fy = samples * intrinsics[1]
    cx = center_in_samples(intrinsics[2], samples)
    cy = center_in_samples(intrinsics[3], samples)
    jacobian_x = jacobian_limits(fx, cx, samples * size[0])
    jacobian_y = jacobian_limits(fy, cy, samples * size[1])
    pinhole = f32(fx), f32(fy), f32(cx), f32(cy), f32(max(clip_m, CLIP_M_MIN))
    return _Camera(*pinhole, jacobian_x, jacobian_y, f32(dilation), f32(blur)), samples


@inline
def _window(rect: np.ndarray, samples: int, stack_row: int) -> _Window:
    first_column = samples * rect[0] // _TILE_WIDTH
    first_row = samples * rect[1] // _TILE_HEIGHT
    if rect[2] == 0 or rect[3] == 0:
        return _Window(first_column, first_row, 0, 0, stack_row, samples)
    columns = (samples * (rect[0] + rect[2]) - 1) // _TILE_WIDTH + 1 - first_column
    rows = (samples * (rect[1] + rect[3]) - 1) // _TILE_HEIGHT + 1 - first_row
    return _Window(first_column, first_row, columns, rows, stack_row, samples)


@inline
def _write_view(camera: _Camera, window: _Window, floats: np.ndarray, integers: np.ndarray) -> None:
    pinhole = camera.fx, camera.fy, camera.cx, camera.cy, camera.clip_m
    for field, value in enumerate(pinhole + camera.jacobian_x + camera.jacobian_y + camera[-2:]):
        floats[field] = value
    for field, value in enumerate(window):
        integers[field] = value


@inline
def _write_placement(transform: SplatTransform, tint: np.ndarray, cells: float, out: np.ndarray) -> None:
    for row in range(3):
        for column in range(3):
            out[4 * row + column] = transform.rows[row][column]
        out[4 * row + 3] = transform.offset[row]
        out[_TINT + row] = min(tint[row], FLOAT32_MAX)
    out[_CELLS_PER_DEPTH] = cells


@inline
def _list_clusters(
    splat: np.ndarray,
    placement: int,
    transform: SplatTransform,
    cells: float,
    camera: _Camera,
    window: _Window,
    pairs: np.ndarray,
    found: int,
) -> int:
    """Append the splat's clusters that may reach the window to the `found` pairs; return the new count."""
    bounds = floats_at(splat[_CLUSTER_BOUNDS])
    clusters = -(-splat[_CHUNKS] // LANES)
    first_u = f32(window.first_column * _TILE_WIDTH)
    first_v = f32(window.first_row * _TILE_HEIGHT)
    last_u = first_u + f32(window.columns * _TILE_WIDTH - 1)
    last_v = first_v + f32(window.rows * _TILE_HEIGHT - 1)
    for first in range(0, clusters, LANES):
        if found > len(pairs) - LANES:
            break
        at_depth, boxes = camera_boxes(bounds, first // LANES, transform, cells, camera.clip_m)
        if simd.bitmask(at_depth):
            left, top, right, bottom = image_boxes(boxes, camera)
            outside = (right < first_u) | (left > last_u) | (bottom < first_v) | (top > last_v)
            kept = simd.bitmask(at_depth & ~outside & (simd.arange(LANES) < clusters - first))
            while kept:
                pairs[np.uint64(found), 0] = placement
                pairs[np.uint64(found), 1] = first + simd.lowest_bit(kept)
                kept &= kept - 1
                found += 1
    return found


@kernel
def _cull_views(
    splats: np.ndarray,
    scales: np.ndarray,
    cells_m: np.ndarray,
    intrinsics: np.ndarray,
    sizes: np.ndarray,
    rects: np.ndarray,
    clips_m: np.ndarray,
    tints: np.ndarray,
    T_cameras_splats: np.ndarray,
    cameras: np.ndarray,
    windows: np.ndarray,
    placements: np.ndarray,
    pairs: np.ndarray,
) -> int:
    """Fill the arrays of `CulledViews`, and return the number of pairs."""
    splats, tints, T_cameras_splats = borrow((splats, tints, T_cameras_splats))
    placements, pairs = borrow((placements, pairs))
    found = 0
    stack_row = 0
    for view in range(len(cameras)):
        camera, samples = _camera(intrinsics[view], sizes[view], clips_m[view])
        window = _window(rects[view], samples, stack_row)
        _write_view(camera, window, cameras[view], windows[view])
        stack_row += window.rows
        focal_px = max(intrinsics[view, 0], intrinsics[view, 1])
        for splat in range(len(splats) if window.rows else 0):
            transform = splat_transform(T_cameras_splats[view], splat, f32(scales[splat]))
            cells = f32(cells_per_depth(focal_px, scales[splat], cells_m[splat]))
            _write_placement(transform, tints[view, splat], cells, placements[view, splat])
            placement = view * len(splats) + splat
            found = _list_clusters(splats[splat], placement, transform, cells, camera, window, pairs, found)
    return found
