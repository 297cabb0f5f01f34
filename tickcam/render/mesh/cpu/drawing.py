"""Runs the stages for each tile of a batch of views."""

import numba
import numpy as np

from tickcam.render.kernels.jit import i64, inline, kernel
from tickcam.render.kernels.threads import next_task
from tickcam.render.mesh.appearance import MESH, UNTEXTURED
from tickcam.render.mesh.cpu.glass import (
    GLASS,
    PANES_PER_MESH,
    add_pane,
    finish_glass,
    start_glass,
    start_pane,
)
from tickcam.render.mesh.cpu.records import BACKDROP, Record
from tickcam.render.mesh.cpu.shading import shade
from tickcam.render.mesh.cpu.solids import draw_solid
from tickcam.render.mesh.cpu.tiles import (
    TILE,
    TILE_HEIGHT,
    TILE_WIDTH,
    Region,
    copy_out,
    is_empty,
    overlap,
    start_tile,
    whole_blocks,
)
from tickcam.render.mesh.cpu.triangles import draw_mesh
from tickcam.render.primitives import PLANE

# Numba pastes these into their caller. Compiled apart, each would optimise every stage below it once more.
_pasted = numba.njit(inline="always")

# What one view sees: the geoms, their placements, the rows in view (the opaque, then the glass from near to
# far) and the lights.
Sight = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@inline
def _tiling(camera: Record) -> tuple[Region, int, int]:
    """Return a view's region, its number of tiles across, and its number of tiles."""
    whole = whole_blocks(camera.left, camera.top, camera.left + camera.columns, camera.top + camera.rows)
    across, down = -((whole[0] - whole[2]) // TILE_WIDTH), -((whole[1] - whole[3]) // TILE_HEIGHT)
    return whole, across, across * down


@inline
def _covered_by(placement: Record, region: Region) -> Region:
    box = placement.region
    return overlap(region, (i64(box[0]), i64(box[1]), i64(box[2]), i64(box[3])))


@_pasted
def _draw_geom(
    tile: Record, region: Region, camera: Record, placement: Record, geom: Record, row: int
) -> None:
    if geom.shape == MESH:
        draw_mesh(tile, region, camera, placement, geom.mesh, row)
    else:
        draw_solid(tile, region, placement, geom, row)


@_pasted
def _draw_opaque(tile: Record, region: Region, camera: Record, sight: Sight) -> None:
    geoms, placements, in_view, lights = sight
    start_tile(tile, camera, region, BACKDROP)
    is_black = geoms[BACKDROP].mapping == UNTEXTURED
    for index in range(camera.opaque_count):
        row = i64(in_view[index])
        covered = _covered_by(placements[row], region)
        if not is_empty(covered):
            _draw_geom(tile, covered, camera, placements[row], geoms[row], row)
            is_black = False
    if is_black:
        tile.color[:] = 0
    elif camera.color:
        shade(tile, region, camera, geoms, placements, lights)


@_pasted
def _draw_glass(
    pane: Record, opaque: Record, glass: Record, region: Region, camera: Record, sight: Sight
) -> None:
    geoms, placements, in_view, lights = sight
    start_tile(pane, camera, region, BACKDROP)
    start_glass(glass, pane, region)
    for index in range(camera.opaque_count, camera.opaque_count + camera.glass_count):
        row = i64(in_view[index])
        covered = _covered_by(placements[row], region)
        if is_empty(covered):
            continue
        # The back of a plane shows in MuJoCo's picture, but its rays pass through, and so does our depth.
        is_tint = geoms[row].shape == PLANE and placements[row].eye[2] < 0
        for number in range(PANES_PER_MESH if geoms[row].shape == MESH else 1):
            start_pane(pane, opaque, covered, number == 0)
            _draw_geom(pane, covered, camera, placements[row], geoms[row], row)
            shade(pane, covered, camera, geoms, placements, lights)
            if not add_pane(glass, pane, opaque if is_tint else pane, covered):
                break
    finish_glass(glass, pane, region)


@kernel
def draw_tiles(
    counter: np.ndarray,
    geoms: np.ndarray,  # (geoms,) GEOM
    objects: np.ndarray,  # (geoms,) int32
    cameras: np.ndarray,  # (views,) CAMERA
    placements: np.ndarray,  # (views, geoms) PLACEMENT
    in_view: np.ndarray,  # (views, geoms) int32
    lights: np.ndarray,  # (views, lights) LIGHT
) -> None:
    tiles, glasses = np.empty(2, TILE), np.empty(1, GLASS)
    task, first_task = next_task(counter), 0
    for view in range(len(cameras)):
        camera, sight = cameras[view], (geoms, placements[view], in_view[view], lights[view])
        whole, across, count = _tiling(camera)
        while task < first_task + count:
            left = whole[0] + (task - first_task) % across * TILE_WIDTH
            top = whole[1] + (task - first_task) // across * TILE_HEIGHT
            region = overlap(whole, (left, top, left + TILE_WIDTH, top + TILE_HEIGHT))
            _draw_opaque(tiles[0], region, camera, sight)
            copy_out(tiles[0], region, camera, camera.opaque, objects)
            if camera.glass_count:
                _draw_glass(tiles[1], tiles[0], glasses[0], region, camera, sight)
                copy_out(tiles[1], region, camera, camera.glass, objects)
            task = next_task(counter)
        first_task += count
