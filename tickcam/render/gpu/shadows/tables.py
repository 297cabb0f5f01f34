"""The rows that the host plans for the shadow kernels, and the functions through which those read them."""

from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from tickcam.render.gpu.records import load_int, word_of, words_in
from tickcam.render.gpu.vectors import Float3, load_vec3

# A light's frustum around some casters, for one view.
VIEW_FRUSTUM = np.dtype(
    [
        ("T_map_camera", "f4", (3, 4)),
        ("window", "f4", 6),  # The fields of `FrustumWindow`.
        *((name, "i4") for name in ("first_map", "first_level", "levels")),  # Its maps follow each other.
    ]
)
# A rectangle of one level's map. It begins on a corner of the clip planes' cells.
CROPPED_MAP = np.dtype(
    [
        ("rect", "i4", 4),  # Left, top, columns and rows.
        ("whole_size", "i4", 2),
        *((name, "i4") for name in ("cell_shift", "first_texel", "first_cell")),
        ("pinhole", "f4", 3),  # The focal length, cx and cy.
    ]
)
# A cell that holds no caster takes its clip plane from one that is at most this many cells away.
SPREAD_CELLS = 3
PLANE_FLOATS = tl.constexpr(4)


_FRUSTUM_WORDS = words_in(VIEW_FRUSTUM)
_WINDOW = word_of(VIEW_FRUSTUM, "window")
_FIRST_MAP = word_of(VIEW_FRUSTUM, "first_map")
_FIRST_LEVEL = word_of(VIEW_FRUSTUM, "first_level")
_LEVELS = word_of(VIEW_FRUSTUM, "levels")
_MAP_WORDS = words_in(CROPPED_MAP)
_SIZE = word_of(CROPPED_MAP, "whole_size")
_CELL_SHIFT = word_of(CROPPED_MAP, "cell_shift")
_FIRST_TEXEL = word_of(CROPPED_MAP, "first_texel")
_FIRST_CELL = word_of(CROPPED_MAP, "first_cell")
_PINHOLE = word_of(CROPPED_MAP, "pinhole")


class GroupTables(NamedTuple):
    """The maps of one group of casters."""

    starts: torch.Tensor  # (views * lights + 1,) int32: the first of `frusta` of each view and light.
    frusta: torch.Tensor  # VIEW_FRUSTUM as float32, and then a spare row.
    maps: torch.Tensor  # CROPPED_MAP as int32, and then one that is empty.
    texels: torch.Tensor  # float32 depths.
    clip_planes: torch.Tensor | None  # (cells, 4) float32. None if no splat has a surface.


class ViewFrustum(NamedTuple):
    """A VIEW_FRUSTUM for each lane."""

    T_map_camera: tl.tensor  # It points to the row.
    focal: tl.tensor
    cx: tl.tensor
    cy: tl.tensor
    width: tl.tensor
    height: tl.tensor
    near_m: tl.tensor


class CroppedMap(NamedTuple):
    """A CROPPED_MAP for each lane."""

    left: tl.tensor
    top: tl.tensor
    columns: tl.tensor
    rows: tl.tensor
    width: tl.tensor
    height: tl.tensor
    cell_shift: tl.tensor
    first_texel: tl.tensor
    first_cell: tl.tensor


@triton.jit
def load_frustum(frusta: tl.tensor, index: tl.tensor) -> ViewFrustum:
    row = frusta + index * _FRUSTUM_WORDS
    focal, cx, cy = load_vec3(row + _WINDOW)
    width, height, near_m = load_vec3(row + _WINDOW + 3)
    return ViewFrustum(row, focal, cx, cy, width, height, near_m)


@triton.jit
def map_at_level(frustum: ViewFrustum, level: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return the index of a level's map, and whether it was drawn. The index is valid either way."""
    row = frustum.T_map_camera
    step = level - load_int(row + _FIRST_LEVEL)
    is_drawn = (step >= 0) & (step < load_int(row + _LEVELS))
    return tl.where(is_drawn, load_int(row + _FIRST_MAP) + step, 0), is_drawn


@triton.jit
def load_map(maps: tl.tensor, index: tl.tensor) -> CroppedMap:
    row = maps + index * _MAP_WORDS
    return CroppedMap(
        tl.load(row),
        tl.load(row + 1),
        tl.load(row + 2),
        tl.load(row + 3),
        tl.load(row + _SIZE),
        tl.load(row + _SIZE + 1),
        tl.load(row + _CELL_SHIFT),
        tl.load(row + _FIRST_TEXEL),
        tl.load(row + _FIRST_CELL),
    )


@triton.jit
def load_pinhole(maps: tl.tensor, index: tl.tensor) -> Float3:
    focal, cx, cy = load_vec3(maps + index * _MAP_WORDS + _PINHOLE)
    return (
        focal.to(tl.float32, bitcast=True),
        cx.to(tl.float32, bitcast=True),
        cy.to(tl.float32, bitcast=True),
    )


@triton.jit
def map_of_cell(maps: tl.tensor, map_count: tl.tensor, cell: tl.tensor) -> tl.tensor:
    """Return the last map that begins at or before each cell, by a binary search."""
    index = tl.zeros(cell.shape, tl.int32)
    remaining = map_count
    while remaining > 1:
        half = remaining // 2
        index += tl.where(tl.load(maps + (index + half) * _MAP_WORDS + _FIRST_CELL) <= cell, half, 0)
        remaining -= half
    return index
