"""Finds the chunks that may reach a window. Every test errs towards keeping a chunk."""

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import borrow, floats_at
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.vec3 import Float3, dot
from tickcam.render.splat.cpu.footprints import (
    BLOCK_SHIFT,
    EXTENT_SIGMAS,
    SIGMAS_MAX,
    Window,
    pack_box,
    unpack_box,
)
from tickcam.render.splat.cpu.instances import Placed, Pose, load_field, load_triple, pose_of, to_camera
from tickcam.render.splat.cpu.packing import BOUND_FIELDS, CENTRE, HALF_SIZE, SCALE_MAX

# `box` is in blocks. `start` has the bits of a depth before all of the chunk's centres, and `front_m` is
# before all of its depths.
CANDIDATE = np.dtype([("splat", "i4"), ("chunk", "i4"), ("box", "i4"), ("start", "i4"), ("front_m", "f4")])

_DEPTH_SHIFT = 13  # Chunks are ordered by the bits of their depths above this, so to a thousandth.
BLUR_REACH_PX = 2.0  # How far the blur can widen a footprint.
_ROUNDING = 4e-6  # Covers float32's error, as a share of the numbers that went into a sum.


@inline
def reach_per_scale(jacobian: tuple[float, float]) -> float:
    """Return how far a footprint reaches at most along an image axis, at its own depth, per unit of scale."""
    slant = max(abs(jacobian[0]), abs(jacobian[1]))
    return f32(1.001 * SIGMAS_MAX * np.sqrt(1 + slant * slant))


@inline
def _half_size(pose: Pose, axis: int, centre: Float3, half: Float3) -> Vector:
    row = pose.rows[axis]
    magnitude = (abs(centre[0]) + abs(centre[1]) + abs(centre[2]) + half[0] + half[1] + half[2]) * _ROUNDING
    turned = dot((abs(row[0]), abs(row[1]), abs(row[2])), half)
    return (turned + magnitude) * pose.scale + abs(pose.offset[axis]) * _ROUNDING


@inline
def _span(middle: Vector, half: Vector, near: Vector, far: Vector, focal: float, centre: float) -> Vector:
    """Return the pixels between which a range of x or y appears, at any depth from `near` to `far`."""
    low, high = middle - half, middle + half
    low, high = low / simd.where(low < 0.0, near, far), high / simd.where(high > 0.0, near, far)
    return low * focal + (centre - BLUR_REACH_PX), high * focal + (centre + BLUR_REACH_PX)


@kernel
def find_candidates(placed: Placed, window: Window, candidates: np.ndarray) -> int:
    """List the chunks in the window's frustum, and return their number."""
    placed, found = borrow(placed), 0
    reach_x, reach_y = reach_per_scale(window.jacobian_x), reach_per_scale(window.jacobian_y)
    for splat in range(len(placed.splats)):
        pose, chunks = pose_of(placed, splat), placed.splats[splat].chunks
        bounds = floats_at(placed.splats[splat].bounds)
        for first in range(0, chunks, LANES):
            at = first * BOUND_FIELDS
            centre, half = load_triple(bounds, at, CENTRE), load_triple(bounds, at, HALF_SIZE)
            size = load_field(bounds, at, SCALE_MAX) * pose.scale
            x, y, z = to_camera(pose, centre)
            half_z = _half_size(pose, 2, centre, half)
            near, far = simd.maximum(z - half_z, window.clip_m), z + half_z
            half_x = _half_size(pose, 0, centre, half) + size * reach_x
            half_y = _half_size(pose, 1, centre, half) + size * reach_y
            left, right = _span(x, half_x, near, far, window.fx, window.cx)
            top, bottom = _span(y, half_y, near, far, window.fy, window.cy)
            inside, box = pack_box(window, left, top, right, bottom, BLOCK_SHIFT)
            front = near * 0.999 - size * (1.001 * EXTENT_SIGMAS)
            start = simd.as_int(near) >> _DEPTH_SHIFT << _DEPTH_SHIFT
            kept = simd.bitmask(inside & ~(far < window.clip_m) & (simd.arange(LANES) < chunks - first))
            while kept:
                lane = simd.lowest_bit(kept)
                kept &= kept - 1
                entry = candidates[found]
                entry.splat, entry.chunk, entry.box = splat, first + lane, simd.lane(box, lane)
                entry.start, entry.front_m = simd.lane(start, lane), simd.lane(front, lane)
                found += 1
    return found


@kernel
def nearest_first(candidates: np.ndarray, ordered: np.ndarray) -> None:
    """A counting sort by `start`."""
    low, high = 1 << 31, 0
    for n in range(len(candidates)):
        low, high = min(low, candidates[n].start), max(high, candidates[n].start)
    places = np.zeros((high - low >> _DEPTH_SHIFT) + 2, np.uint32)
    for n in range(len(candidates)):
        places[np.uint64((candidates[n].start - low >> _DEPTH_SHIFT) + 1)] += np.uint32(1)
    for n in range(1, len(places)):
        places[n] += places[n - 1]
    for n in range(len(candidates)):
        step = np.uint64(candidates[n].start - low >> _DEPTH_SHIFT)
        ordered[places[step]] = candidates[n]
        places[step] += np.uint32(1)


@inline
def _first_block(window: Window) -> tuple[int, int]:
    """Return where the window starts within its first tile."""
    return window.left >> BLOCK_SHIFT & 7, window.top >> BLOCK_SHIFT & 7


@inline
def _may_show(box: int, front_m: float, window: Window, horizons: np.ndarray) -> bool:
    x0, y0, x1, y1 = unpack_box(box)
    left, top = _first_block(window)
    inverse_front = f32(1) / front_m if front_m > 0 else f32(np.inf)
    for y in range(y0 + top, y1 + top + 1):
        for x in range(x0, x1 + 1, LANES):
            is_open = simd.load(horizons, y * horizons.shape[1] + left + x, LANES) < inverse_front
            if simd.bitmask(is_open & (simd.arange(LANES) <= x1 - x)):
                return True
    return False


@kernel
def take_nearest(
    waiting: np.ndarray, window: Window, horizons: np.ndarray, open_blocks: np.ndarray, taken: np.ndarray
) -> tuple[int, int]:
    """Fill `taken` with the first of the waiting candidates that begin before the horizon of some block.

    Return how many it got, and the place in `waiting` of the next such one, or else the end.
    """
    count, horizons, open_blocks, boxes = 0, borrow(horizons), borrow(open_blocks), np.zeros(LANES, np.int32)
    for first in range(0, len(waiting), LANES):
        lanes = min(LANES, len(waiting) - first)
        kept = (1 << lanes) - 1
        if len(open_blocks):
            for lane in range(lanes):
                boxes[lane] = waiting[first + lane].box
            kept &= simd.bitmask(holds_open_block(open_blocks, simd.load(boxes, 0, LANES)))
        while kept:
            place = first + simd.lowest_bit(kept)
            kept &= kept - 1
            if _may_show(waiting[place].box, waiting[place].front_m, window, horizons):
                if count == len(taken):
                    return count, place
                taken[count] = waiting[place]
                count += 1
    return count, len(waiting)


@kernel
def sum_open_blocks(horizons: np.ndarray, window: Window) -> np.ndarray:
    """Return how many of the window's blocks are open above and to the left of each corner between them."""
    left, top = _first_block(window)
    sums = np.zeros((len(horizons) - top + 1, horizons.shape[1] - left + 1), np.int32)
    for y in range(len(sums) - 1):
        in_row, row, above, below = 0, horizons[top + y, left:], sums[y, 1:], sums[y + 1, 1:]
        for x in range(len(row)):
            in_row += row[x] < np.inf
            below[x] = above[x] + in_row
    return sums


@inline
def holds_open_block(sums: np.ndarray, boxes: Vector) -> Vector:
    x0, y0, x1, y1 = unpack_box(boxes)
    above, below = y0 * sums.shape[1], (y1 + 1) * sums.shape[1]
    right = simd.gather(sums, below + x1 + 1) - simd.gather(sums, above + x1 + 1)
    return right > simd.gather(sums, below + x0) - simd.gather(sums, above + x0)
