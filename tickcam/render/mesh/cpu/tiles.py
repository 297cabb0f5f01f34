"""A tile: the part of a picture that one thread draws from start to finish, inside its cache.

Pixels lie in blocks of 4 by 2, one SIMD vector each. Blocks are aligned to the whole image, so a pixel goes
through the same arithmetic whichever rectangle is drawn.
"""

import numpy as np

from tickcam.render.backend import DEPTH_TIE
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pixels import store_rgb
from tickcam.render.kernels.pointers import bytes_at, floats_at, ints_at
from tickcam.render.kernels.simd import LANES, Vector, compiler_barrier, saturate
from tickcam.render.kernels.vec3 import Float3
from tickcam.render.mesh.cpu.records import Record

BLOCK_WIDTH, BLOCK_HEIGHT = 4, 2
TILE_WIDTH, TILE_HEIGHT = 128, 48
TILE_PIXELS = TILE_WIDTH * TILE_HEIGHT

# (left, top, right, bottom) in pixels of the whole image, on block boundaries; right and bottom lie outside.
Region = tuple[int, int, int, int]

TILE = np.dtype(
    [
        ("near", "f4", TILE_PIXELS),  # A surface counts from this depth up to `depth`.
        ("depth", "f4", TILE_PIXELS),
        ("geom", "i4", TILE_PIXELS),  # A row of the geoms, or -1.
        ("part", "i4", TILE_PIXELS),  # A mesh's triangle, or the axis of a primitive's flat face.
        ("color", "i4", TILE_PIXELS),  # Red in the lowest byte.
        ("alpha", "f4", TILE_PIXELS),
        ("ray_x", "f4", TILE_WIDTH // BLOCK_WIDTH * LANES),  # A pixel's ray is (x, y, 1).
        ("ray_y", "f4", TILE_HEIGHT // BLOCK_HEIGHT * LANES),
        ("corners", "f4", 9 * LANES),  # Of the triangles in hand.
        ("boxes", "i4", 4 * LANES),
        ("left", "i8"),
        ("top", "i8"),
        ("padding", "i8", 2),  # Keeps the vectors of a second tile aligned.
    ]
)


@inline
def whole_blocks(left: int, top: int, right: int, bottom: int) -> Region:
    """Return the smallest region that holds these pixels."""
    return left & -BLOCK_WIDTH, top & -BLOCK_HEIGHT, -(-right & -BLOCK_WIDTH), -(-bottom & -BLOCK_HEIGHT)


@inline
def overlap(a: Region, b: Region) -> Region:
    return max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])


@inline
def is_empty(region: Region) -> bool:
    return region[0] >= region[2] or region[1] >= region[3]


@inline
def block_at(tile: Record, x: int, y: int) -> int:
    return (y - tile.top) * TILE_WIDTH + (x - tile.left) * BLOCK_HEIGHT


@inline
def rays_at(tile: Record, x: int, y: int) -> tuple[Vector, Vector]:
    return (
        simd.load(tile.ray_x, (x - tile.left) * BLOCK_HEIGHT, LANES),
        simd.load(tile.ray_y, (y - tile.top) * BLOCK_WIDTH, LANES),
    )


@inline
def start_tile(tile: Record, camera: Record, region: Region, geom: int) -> None:
    """Aim the tile at a region, with every pixel showing `geom` at an endless depth."""
    left, top, right, bottom = region
    tile.left, tile.top = left, top
    lanes = simd.arange(LANES)
    for x in range(left, right, BLOCK_WIDTH):
        ray_x = (simd.to_float((lanes & 3) + x) - camera.cx) / camera.fx
        simd.store(tile.ray_x, (x - left) * BLOCK_HEIGHT, ray_x)
    for y in range(top, bottom, BLOCK_HEIGHT):
        ray_y = (simd.to_float((lanes >> 2) + y) - camera.cy) / camera.fy
        simd.store(tile.ray_y, (y - top) * BLOCK_WIDTH, ray_y)
        for block in range(block_at(tile, left, y), block_at(tile, right, y), LANES):
            simd.store(tile.near, block, simd.full(f32(camera.clip_m), LANES))
            simd.store(tile.depth, block, simd.full(np.inf, LANES))
            simd.store(tile.geom, block, simd.full(geom, LANES))


@inline
def keep_nearer(tile: Record, block: int, hit: Vector, depth: Vector, geom: int, part: Vector) -> None:
    """Geoms are drawn in the world's order, so a surface wins a tie with the one that is there."""
    before = simd.load(tile.depth, block, LANES)
    nearer = hit & (depth < before * DEPTH_TIE) & (depth >= simd.load(tile.near, block, LANES))
    geom_before, part_before = simd.load(tile.geom, block, LANES), simd.load(tile.part, block, LANES)
    compiler_barrier()
    simd.store(tile.depth, block, simd.where(nearer, simd.minimum(depth, before), before))
    simd.store(tile.geom, block, simd.where(nearer, geom, geom_before))
    simd.store(tile.part, block, simd.where(nearer, part, part_before))


@inline
def pack_color(rgb: Float3) -> Vector:
    red = simd.to_int(saturate(rgb[0]) * 255 + 0.5)
    green = simd.to_int(saturate(rgb[1]) * 255 + 0.5)
    blue = simd.to_int(saturate(rgb[2]) * 255 + 0.5)
    return red | (green << 8) | (blue << 16)


@inline
def unpack_color(color: Vector) -> Float3:
    """Return red, green and blue from 0 to 255."""
    return simd.to_float(color & 255), simd.to_float((color >> 8) & 255), simd.to_float((color >> 16) & 255)


@kernel
def copy_out(tile: Record, region: Region, camera: Record, canvas: Record, objects: np.ndarray) -> None:
    """Write the pixels that lie in the view's rectangle to its arrays, row by row."""
    rgb, depth, seen = bytes_at(canvas.rgb), floats_at(canvas.depth), ints_at(canvas.objects)
    alpha, geoms, parts = floats_at(canvas.alpha), ints_at(canvas.geoms), ints_at(canvas.parts)
    has_color, has_alpha = camera.color != 0, canvas.alpha != 0
    rect = camera.left, camera.top, camera.left + camera.columns, camera.top + camera.rows
    left, top, right, bottom = overlap(region, rect)
    for y in range(top, bottom):
        source = block_at(tile, region[0], y & -BLOCK_HEIGHT) + y % BLOCK_HEIGHT * BLOCK_WIDTH
        row = (y - camera.top) * camera.columns - camera.left
        for x in range(region[0], right, BLOCK_WIDTH):
            if x >= left and x + BLOCK_WIDTH <= right and not has_alpha:
                simd.store(depth, row + x, simd.load(tile.depth, source, BLOCK_WIDTH))
                simd.store(seen, row + x, simd.gather(objects, simd.load(tile.geom, source, BLOCK_WIDTH)))
                if has_color:
                    store_rgb(rgb, 3 * (row + x), simd.load(tile.color, source, BLOCK_WIDTH))
                    simd.store(geoms, row + x, simd.load(tile.geom, source, BLOCK_WIDTH))
                    simd.store(parts, row + x, simd.load(tile.part, source, BLOCK_WIDTH))
            else:
                for lane in range(max(left - x, 0), min(right - x, BLOCK_WIDTH)):
                    depth[row + x + lane] = tile.depth[source + lane]
                    seen[row + x + lane] = objects[tile.geom[source + lane]]
                    if has_color:
                        store_rgb(rgb, 3 * (row + x + lane), simd.load(tile.color, source + lane, 1))
                    if has_alpha:
                        alpha[row + x + lane] = tile.alpha[source + lane]
                    elif has_color:
                        geoms[row + x + lane] = tile.geom[source + lane]
                        parts[row + x + lane] = tile.part[source + lane]
            source += LANES
