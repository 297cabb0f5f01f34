"""Reads the CPU's own `SURFACE_VIEW` and `PLACED_SURFACE` records in kernels.

A record is a pointer to its first int32, or a block of such pointers.
"""

from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from tickcam.render.gpu.vectors import Float3, add_scaled
from tickcam.render.surface.camera.tables import PLACED_SURFACE, SURFACE_VIEW


def _words(record: np.dtype, *names: str) -> list[tl.constexpr]:
    """Return the int32 of a record in which each field begins."""
    assert record.fields
    return [tl.constexpr(record.fields[name][1] // 4) for name in names]


def _bit(record: np.dtype, name: str) -> tl.constexpr:
    """Return the mask of a Boolean field within its int32."""
    assert record.fields
    return tl.constexpr(1 << 8 * (record.fields[name][1] % 4))


_VIEW_WORDS = tl.constexpr(SURFACE_VIEW.itemsize // 4)
FX, FY, CX, CY = _words(SURFACE_VIEW, "fx", "fy", "cx", "cy")
CLIP_M, GEOM_CLIP_M, _BLUR_FOCAL = _words(SURFACE_VIEW, "clip_m", "geom_clip_m", "blur_focal")
# These are int64, and fit their low words.
LEFT, TOP, SHIFT, FIRST_SAMPLE = _words(SURFACE_VIEW, "left", "top", "shift", "first_sample")
FIRST_COLUMN, FIRST_ROW = _words(SURFACE_VIEW, "first_column", "first_row")
LATTICE_COLUMNS, LATTICE_ROWS = _words(SURFACE_VIEW, "lattice_columns", "lattice_rows")

_SURFACE_WORDS = tl.constexpr(PLACED_SURFACE.itemsize // 4)
LEVELS, FLAGS, UNFUSED, LEVEL_COUNT = _words(PLACED_SURFACE, "levels", "flags", "unfused", "level_count")
SPLAT_OBJECT, SCALE, SPLAT_VOXEL_M = _words(PLACED_SURFACE, "object", "scale", "voxel_m")
ORIGIN, RIGHT, DOWN, FORWARD = _words(PLACED_SURFACE, "origin", "right", "down", "forward")
_FIRST_RAY, _RAY_PER_U, _RAY_PER_V = _words(PLACED_SURFACE, "first_ray", "ray_per_u", "ray_per_v")
_LEFT_PX, _TOP_PX, _RIGHT_PX, _BOTTOM_PX = _words(
    PLACED_SURFACE, "left_px", "top_px", "right_px", "bottom_px"
)
_IS_FIXED, _IS_ALL_UNFUSED = _words(PLACED_SURFACE, "is_fixed", "is_all_unfused")
_IS_FIXED_BIT = _bit(PLACED_SURFACE, "is_fixed")
_IS_ALL_UNFUSED_BIT = _bit(PLACED_SURFACE, "is_all_unfused")


class SurfaceTables(NamedTuple):
    """What kernels know of a batch's surfaces."""

    views: torch.Tensor  # (V,) SURFACE_VIEW, as int32.
    surfaces: torch.Tensor  # (V, splats) PLACED_SURFACE, as int32. The grids' addresses are the device's.
    samples: torch.Tensor  # float32: the views' lattices, one after another.


@triton.jit
def view_record(tables: SurfaceTables, view: tl.tensor) -> tl.tensor:
    return tables.views + view.to(tl.int64) * _VIEW_WORDS


@triton.jit
def surface_record(
    tables: SurfaceTables, view: tl.tensor, splat_count: tl.tensor, splat: tl.tensor
) -> tl.tensor:
    return tables.surfaces + (view.to(tl.int64) * splat_count + splat) * _SURFACE_WORDS


@triton.jit
def load_float(field: tl.tensor) -> tl.tensor:
    return tl.load(field).to(tl.float32, bitcast=True)


@triton.jit
def load_float3(field: tl.tensor) -> Float3:
    return load_float(field), load_float(field + 1), load_float(field + 2)


@triton.jit
def load_address(field: tl.tensor) -> tl.tensor:
    return tl.load(field.to(tl.pointer_type(tl.int64)))


@triton.jit
def blur_focal(view: tl.tensor) -> tl.tensor:
    return tl.load((view + _BLUR_FOCAL).to(tl.pointer_type(tl.float64))).to(tl.float32)


@triton.jit
def is_fixed(surface: tl.tensor) -> tl.tensor:
    return tl.load(surface + _IS_FIXED) & _IS_FIXED_BIT != 0


@triton.jit
def is_all_unfused(surface: tl.tensor) -> tl.tensor:
    return tl.load(surface + _IS_ALL_UNFUSED) & _IS_ALL_UNFUSED_BIT != 0


@triton.jit
def may_show_at(surface: tl.tensor, u: tl.tensor, v: tl.tensor) -> tl.tensor:
    """Tell whether a pixel's ray may meet the mesh or the grid's level 0."""
    is_in_columns = (load_float(surface + _LEFT_PX) <= u + 1) & (load_float(surface + _RIGHT_PX) >= u - 1)
    return (
        is_in_columns & (load_float(surface + _TOP_PX) <= v + 1) & (load_float(surface + _BOTTOM_PX) >= v - 1)
    )


@triton.jit
def pixel_ray(surface: tl.tensor, u: tl.tensor, v: tl.tensor) -> tuple[Float3, Float3]:
    """Return the origin, and the direction in the asset's units per metre of depth."""
    row = add_scaled(load_float3(surface + _FIRST_RAY), load_float3(surface + _RAY_PER_V), v)
    return load_float3(surface + ORIGIN), add_scaled(row, load_float3(surface + _RAY_PER_U), u)
