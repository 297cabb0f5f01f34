"""Culls chunks of Gaussians by level of detail, by the frustum and by occlusion.

Every culling test is conservative: in doubt, it keeps the chunk. Occlusion is tested against a Hi-Z buffer,
which has for each block of pixels the inverse depth of the farthest mesh surface behind its active pixels, or
infinity once all its pixels have terminated. A summed-area table of the active blocks rejects most hidden
boxes first, in constant time.
"""

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import borrow, floats_at
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.splat.cpu.footprints import (
    BLOCK_SHIFT,
    SplatWindow,
    pack_box,
    unpack_box,
)
from tickcam.render.splat.cpu.scene_tables import ViewedSplats, transform_of
from tickcam.render.splat.frustum import camera_boxes, image_boxes
from tickcam.render.splat.limits import EXTENT_SIGMAS
from tickcam.render.splat.transform import SplatTransform

# A chunk that is in the frustum.
CANDIDATE = np.dtype(
    [
        ("splat", "i4"),
        ("chunk", "i4"),
        ("box", "i4"),  # In blocks.
        ("depth_key", "i4"),  # The bits of a lower bound on the depths of its Gaussians' centers.
        ("front_m", "f4"),  # A lower bound on its footprints' depths at any pixel.
    ]
)

_DEPTH_SHIFT = 13  # Chunks are sorted by the bits of their depths above this, so to a thousandth.


@inline
def _test_bounds(
    bounds: np.ndarray, group: int, transform: SplatTransform, cells_per_depth: float, window: SplatWindow
) -> tuple[Vector, Vector, Vector, Vector]:
    """Test a group of chunks or clusters against the frustum, and against the depths of their levels.

    Return which pass, their boxes in blocks, their centers' least depths, and their largest scales.
    """
    at_depth, boxes = camera_boxes(bounds, group, transform, cells_per_depth, window.clip_m)
    left, top, right, bottom = image_boxes(boxes, window)
    inside, box = pack_box(window, left, top, right, bottom, BLOCK_SHIFT)
    return inside & at_depth, box, boxes.near, boxes.size


@inline
def _list_chunks(
    instances: ViewedSplats, splat: int, cluster: int, window: SplatWindow, candidates: np.ndarray, found: int
) -> int:
    """Append those of a cluster's chunks that pass to the `found` candidates, and return the new count."""
    bounds = floats_at(instances.table[splat].chunk_bounds)
    transform = transform_of(instances, splat)
    passes, box, near, size = _test_bounds(
        bounds, cluster, transform, instances.cells_per_depth[splat], window
    )
    front = near * 0.999 - size * (1.001 * EXTENT_SIGMAS)
    depth_key = simd.as_int(near) >> _DEPTH_SHIFT << _DEPTH_SHIFT
    kept = simd.bitmask(passes & (simd.arange(LANES) < instances.table[splat].chunks - cluster * LANES))
    while kept:
        lane = simd.lowest_bit(kept)
        kept &= kept - 1
        entry = candidates[found]
        entry.splat = splat
        entry.chunk = cluster * LANES + lane
        entry.box = simd.lane(box, lane)
        entry.depth_key = simd.lane(depth_key, lane)
        entry.front_m = simd.lane(front, lane)
        found += 1
    return found


@kernel
def frustum_cull(instances: ViewedSplats, window: SplatWindow, candidates: np.ndarray) -> int:
    """List the chunks in the window's frustum whose levels may be drawn there, and return their number."""
    instances = borrow(instances)
    candidates = borrow(candidates)
    found = 0
    for splat in range(len(instances.table)):
        transform = transform_of(instances, splat)
        clusters = -(-instances.table[splat].chunks // LANES)
        bounds = floats_at(instances.table[splat].cluster_bounds)
        for first in range(0, clusters, LANES):
            passes = _test_bounds(
                bounds, first // LANES, transform, instances.cells_per_depth[splat], window
            )[0]
            kept = simd.bitmask(passes & (simd.arange(LANES) < clusters - first))
            while kept:
                cluster = first + simd.lowest_bit(kept)
                kept &= kept - 1
                found = _list_chunks(instances, splat, cluster, window, candidates, found)
    return found


@kernel
def sort_candidates(candidates: np.ndarray, ordered: np.ndarray) -> None:
    """A counting sort by `depth_key`, nearest first."""
    low = 1 << 31
    high = 0
    for n in range(len(candidates)):
        low = min(low, candidates[n].depth_key)
        high = max(high, candidates[n].depth_key)
    offsets = np.zeros((high - low >> _DEPTH_SHIFT) + 2, np.uint32)
    for n in range(len(candidates)):
        offsets[np.uint64((candidates[n].depth_key - low >> _DEPTH_SHIFT) + 1)] += np.uint32(1)
    for n in range(1, len(offsets)):
        offsets[n] += offsets[n - 1]
    for n in range(len(candidates)):
        bucket = np.uint64(candidates[n].depth_key - low >> _DEPTH_SHIFT)
        ordered[offsets[bucket]] = candidates[n]
        offsets[bucket] += np.uint32(1)


@inline
def _first_block(window: SplatWindow) -> tuple[int, int]:
    """Return the column and row of the window's first block within its first tile."""
    return window.left >> BLOCK_SHIFT & 7, window.top >> BLOCK_SHIFT & 7


@inline
def _passes_hi_z(box: int, front_m: float, window: SplatWindow, hi_z: np.ndarray) -> bool:
    x0, y0, x1, y1 = unpack_box(box)
    left, top = _first_block(window)
    inverse_front = f32(1) / front_m if front_m > 0 else f32(np.inf)
    for y in range(y0 + top, y1 + top + 1):
        for x in range(x0, x1 + 1, LANES):
            in_front = simd.load(hi_z, y * hi_z.shape[1] + left + x, LANES) < inverse_front
            if simd.bitmask(in_front & (simd.arange(LANES) <= x1 - x)):
                return True
    return False


@kernel
def take_unoccluded(
    waiting: np.ndarray, window: SplatWindow, hi_z: np.ndarray, active_sums: np.ndarray, taken: np.ndarray
) -> tuple[int, int]:
    """Fill `taken` with the first of the waiting candidates that pass the occlusion tests.

    Return how many it got, and the index in `waiting` of the next that passes, or else the end.
    """
    hi_z = borrow(hi_z)
    active_sums = borrow(active_sums)
    boxes = np.zeros(LANES, np.int32)
    count = 0
    for first in range(0, len(waiting), LANES):
        lanes = min(LANES, len(waiting) - first)
        kept = (1 << lanes) - 1
        if len(active_sums):
            for lane in range(lanes):
                boxes[lane] = waiting[first + lane].box
            kept &= simd.bitmask(has_active_block(active_sums, simd.load(boxes, 0, LANES)))
        while kept:
            index = first + simd.lowest_bit(kept)
            kept &= kept - 1
            if _passes_hi_z(waiting[index].box, waiting[index].front_m, window, hi_z):
                if count == len(taken):
                    return count, index
                taken[count] = waiting[index]
                count += 1
    return count, len(waiting)


@kernel
def sum_active_blocks(hi_z: np.ndarray, window: SplatWindow) -> np.ndarray:
    """Return the summed-area table of the window's active blocks, with a first row and column of zeros."""
    left, top = _first_block(window)
    sums = np.zeros((len(hi_z) - top + 1, hi_z.shape[1] - left + 1), np.int32)
    for y in range(len(sums) - 1):
        row = hi_z[top + y, left:]
        above = sums[y, 1:]
        below = sums[y + 1, 1:]
        in_row = 0
        for x in range(len(row)):
            in_row += row[x] < np.inf
            below[x] = above[x] + in_row
    return sums


@inline
def has_active_block(sums: np.ndarray, boxes: Vector) -> Vector:
    """Look boxes of blocks up in the table of `sum_active_blocks`."""
    x0, y0, x1, y1 = unpack_box(boxes)
    above = y0 * sums.shape[1]
    below = (y1 + 1) * sums.shape[1]
    right = simd.gather(sums, below + x1 + 1) - simd.gather(sums, above + x1 + 1)
    return right > simd.gather(sums, below + x0) - simd.gather(sums, above + x0)
