"""The last stage: compares neighbouring pixels of a finished view, and lists those that an edge crosses.

A pixel reaches halfway to each neighbour. An edge that lies nearer than that gives the rest to the neighbour.
"""

import numpy as np

from tickcam.render.backend import DEPTH_TIE
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import i64, inline, kernel
from tickcam.render.kernels.pixels import load_rgb
from tickcam.render.kernels.pointers import bytes_at, floats_at, ints_at
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.threads import next_task
from tickcam.render.mesh.cpu.outlines import NO_EDGE, Probe, edge_between
from tickcam.render.mesh.cpu.records import Record

# Eight pixels are read at a time, so the arrays that are read need this many more after their last.
SLACK_PIXELS = LANES + 1
LEFT, RIGHT, ABOVE, BELOW = range(4)

_ROWS_PER_TASK = 16
# Within a geom nearly every pixel may show another triangle, so only a step in colour of this much is
# looked into. Blending across a smaller one would change a pixel by under half of it.
_CONTRAST_MIN = 12


@inline
def _differ(first: Vector, second: Vector, shift: int) -> Vector:
    step = ((first >> shift) & 255) - ((second >> shift) & 255)
    return simd.maximum(step, -step) >= _CONTRAST_MIN


@inline
def _suspects(canvas: Record, pixel: int, other: int) -> int:
    """Return a bit for each of eight pairs of pixels between which an edge may show."""
    geoms, parts, rgb = ints_at(canvas.geoms), ints_at(canvas.parts), bytes_at(canvas.rgb)
    outlines = simd.load(geoms, pixel, LANES) != simd.load(geoms, other, LANES)
    folds = simd.load(parts, pixel, LANES) != simd.load(parts, other, LANES)
    if not simd.bitmask(folds):
        return simd.bitmask(outlines)
    first, second = load_rgb(rgb, 3 * pixel), load_rgb(rgb, 3 * other)
    steps = _differ(first, second, 0) | _differ(first, second, 8) | _differ(first, second, 16)
    return simd.bitmask(outlines | (folds & steps & (simd.load(geoms, pixel, LANES) > 0)))


@inline
def _share_out(camera: Record, geoms: np.ndarray, placements: np.ndarray, x: int, y: int, down: int) -> None:
    """Find the edge between a pixel and the next on its right or below. Each pair has bytes of its own."""
    canvas, across = camera.opaque, 1 - down
    rows, parts, depths = ints_at(canvas.geoms), ints_at(canvas.parts), floats_at(canvas.depth)
    pixel = y * camera.columns + x
    other = pixel + across + down * camera.columns
    row, part, depth = rows[pixel], i64(parts[pixel]), np.float64(depths[pixel])
    other_row, other_part, other_depth = rows[other], i64(parts[other]), np.float64(depths[other])
    x, y, is_same = x + camera.left, y + camera.top, row == other_row
    step_x, step_y = float(across), float(down)
    first = Probe(x, y, step_x, step_y, depth, part, other_part if is_same else -1)
    second = Probe(x + across, y + down, -step_x, -step_y, other_depth, other_part, part if is_same else -1)
    one, neighbour = (placements[row], geoms[row], first), (placements[other_row], geoms[other_row], second)
    bias = 1.0 if is_same else DEPTH_TIE if row > other_row else 1 / DEPTH_TIE
    edge = edge_between(camera, one, neighbour, bias)
    shares = bytes_at(camera.shares)
    if edge < NO_EDGE:
        shares[4 * pixel + (BELOW if down else RIGHT)] = int((NO_EDGE - edge) * 256 + 0.5)
    elif edge > NO_EDGE:
        shares[4 * other + (ABOVE if down else LEFT)] = int((edge - NO_EDGE) * 256 + 0.5)


@kernel
def find_edges(counter: np.ndarray, geoms: np.ndarray, cameras: np.ndarray, placements: np.ndarray) -> None:
    task, first_task = next_task(counter), 0
    for view in range(len(cameras)):
        camera, placed = cameras[view], placements[view]
        rows, columns = camera.rows * camera.color, camera.columns
        count = -(-rows // _ROWS_PER_TASK)
        while task < first_task + count:
            top = (task - first_task) * _ROWS_PER_TASK
            for y in range(top, min(top + _ROWS_PER_TASK, rows)):
                for down in range(min(2, rows - y)):
                    end, step = (columns, columns) if down else (columns - 1, 1)
                    for x in range(0, end, LANES):
                        suspects = _suspects(camera.opaque, y * columns + x, y * columns + x + step)
                        suspects &= (1 << min(end - x, LANES)) - 1
                        while suspects:
                            _share_out(camera, geoms, placed, x + simd.lowest_bit(suspects), y, down)
                            suspects &= suspects - 1
            task = next_task(counter)
        first_task += count


@inline
def _balanced(packed: int) -> int:
    """A slanted edge is found along both axes. The axis more nearly across it says how much it covers."""
    left, right, above, below = packed & 255, (packed >> 8) & 255, (packed >> 16) & 255, (packed >> 24) & 255
    scale = max(left + right, above + below) / (left + right + above + below)
    left, right = int(left * scale + 0.5), int(right * scale + 0.5)
    above, below = int(above * scale + 0.5), int(below * scale + 0.5)
    excess = max(left + right + above + below - 256, 0)  # From rounding, and only with both of a pair large.
    left, above = (left - excess, above) if left > above else (left, above - excess)
    return left | (right << 8) | (above << 16) | (below << 24)


@kernel
def collect_edges(shares: np.ndarray, size: int, pixels: np.ndarray, found: np.ndarray) -> int:
    """List the pixels that have shares, four to an int32, and clear those. Return their number."""
    count = 0
    for first in range(0, size, LANES):
        waiting = simd.bitmask(simd.load(shares, first, LANES) != 0)
        while waiting:
            pixel = first + simd.lowest_bit(waiting)
            pixels[count], found[count], shares[pixel] = pixel, _balanced(shares[pixel]), 0
            count, waiting = count + 1, waiting & (waiting - 1)
    return count
