"""Looks points up in the occupancy grids that `surface.camera.occupancy` builds."""

from typing import NamedTuple

import triton
import triton.language as tl

from tickcam.render.gpu.surface.tables import FLAGS, LEVELS, UNFUSED, load_address
from tickcam.render.gpu.vectors import Float3, load_vec3, scaled, subtract
from tickcam.render.surface.camera import occupancy

BRICK_SIDE = tl.constexpr(occupancy.BRICK_SIDE)
MESH_OCTANTS = tl.constexpr(occupancy.MESH_OCTANTS)
FOG = tl.constexpr(occupancy.FOG)
ANY_UNFUSED = tl.constexpr(occupancy.ANY_UNFUSED)
NEAR_UNFUSED = tl.constexpr(occupancy.NEAR_UNFUSED)
_PARTLY_UNFUSED = tl.constexpr(occupancy.PARTLY_UNFUSED)
_WHOLE_BRICK_FLAGS = tl.constexpr(~(occupancy.MESH_OCTANTS | occupancy.PARTLY_UNFUSED))
_LOW = tl.constexpr(occupancy.LOW)
_CELLS_PER_UNIT = tl.constexpr(occupancy.CELLS_PER_UNIT)
_SIDES = tl.constexpr(occupancy.SIDES)
_FIRST_BRICK = tl.constexpr(occupancy.FIRST_BRICK)
_LEVEL_FLOATS = tl.constexpr(occupancy.LEVEL_FLOATS)


class GpuGridLevel(NamedTuple):
    low: Float3
    cells_per_unit: tl.tensor
    sides: Float3  # In cells.
    flags: tl.tensor  # These two point to the level's first brick.
    unfused: tl.tensor


@triton.jit
def grid_level(surface: tl.tensor, level: tl.tensor) -> GpuGridLevel:
    row = load_address(surface + LEVELS).to(tl.pointer_type(tl.float32)) + level * _LEVEL_FLOATS
    first_brick = tl.load(row + _FIRST_BRICK).to(tl.int32)
    return GpuGridLevel(
        load_vec3(row + _LOW),
        tl.load(row + _CELLS_PER_UNIT),
        load_vec3(row + _SIDES),
        load_address(surface + FLAGS).to(tl.pointer_type(tl.int16)) + first_brick,
        load_address(surface + UNFUSED).to(tl.pointer_type(tl.int32)) + 2 * first_brick,
    )


@triton.jit
def flags_at(level: GpuGridLevel, point: Float3, mask: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return which masked points of the asset's frame lie in a level, their bricks' flags and their cells'.

    A cell has only its own of MESH_OCTANTS, and PARTLY_UNFUSED only if it is touched. Other points have none.
    """
    x, y, z = scaled(subtract(point, level.low), level.cells_per_unit)
    is_inside = mask & (x >= 0) & (y >= 0) & (z >= 0)
    is_inside &= (x < level.sides[0]) & (y < level.sides[1]) & (z < level.sides[2])
    column = tl.where(is_inside, x, 0.0).to(tl.int32)
    line = tl.where(is_inside, y, 0.0).to(tl.int32)
    layer = tl.where(is_inside, z, 0.0).to(tl.int32)
    lines = (layer >> 2) * (level.sides[1].to(tl.int32) >> 2) + (line >> 2)
    brick = lines * (level.sides[0].to(tl.int32) >> 2) + (column >> 2)
    flags = tl.load(level.flags + brick, is_inside, 0).to(tl.int32)

    octant = (column >> 1 & 1) | (line & 2) | (layer & 2) << 1
    word = tl.load(level.unfused + (2 * brick + (layer >> 1 & 1)), flags & _PARTLY_UNFUSED != 0, 0)
    is_touched = word >> ((column & 3) | (line & 3) << 2 | (layer & 1) << 4) & 1
    return is_inside, flags, flags & (1 << octant | is_touched * _PARTLY_UNFUSED | _WHOLE_BRICK_FLAGS)
