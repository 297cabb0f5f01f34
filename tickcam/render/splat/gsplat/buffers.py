"""The layouts of the tables that the stages share. Triton lets a kernel read only constexpr globals.

Positions in an image are in samples, whose centers lie on integers.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import triton.language as tl

from tickcam.render.gpu.device import Device
from tickcam.render.splat.packing import PackedGaussians

# The size of a tile, in samples. Tiles lie on a grid over the whole image, whatever the view's rectangle.
TILE_WIDTH = tl.constexpr(16)
TILE_HEIGHT = tl.constexpr(8)

# The float32 fields of a view's camera. The Jacobian's limits take two each; then comes the `PixelFilter`.
FX, FY, CX, CY, CLIP_M, JACOBIAN_X = map(tl.constexpr, range(6))
JACOBIAN_Y = tl.constexpr(7)
DILATION, BLUR, CAMERA_FIELDS = map(tl.constexpr, range(9, 12))

# The int32 fields of a view's window: the tiles that its rectangle meets. The windows of all views are
# stacked, each beneath the last, into one image for gsplat's sort. There a window begins at STACK_ROW.
FIRST_COLUMN, FIRST_ROW, COLUMNS, ROWS, STACK_ROW, SAMPLES, WINDOW_FIELDS = map(tl.constexpr, range(7))

# The float32 fields of a placement: one splat in one view. It begins with three rows of T_camera_splat.
TINT = tl.constexpr(12)
CELLS_PER_DEPTH = tl.constexpr(15)
PLACEMENT_FIELDS = tl.constexpr(16)

# The int64 fields of a placed splat. GAUSSIANS, HARMONICS and CHUNK_BOUNDS are addresses on the GPU, and
# CLUSTER_BOUNDS is one on the host. FIRST_RANK is the number of Gaussians in all earlier splats.
GAUSSIANS, HARMONICS, CHUNK_BOUNDS, CLUSTER_BOUNDS, CHUNKS, SH_TERMS = map(tl.constexpr, range(6))
FIRST_RANK, OBJECT, ANTIALIASED, SPLAT_FIELDS = map(tl.constexpr, range(6, 10))

# The float32 fields of a footprint, in four groups of four. At (du, dv) samples from its center, alpha is
# 2 ** (peak - (across * du - skew * dv) ** 2 - (down * dv) ** 2), the Cholesky form of the conic, and
# 1 / z is inverse + slope_u * du + slope_v * dv.
CENTER = tl.constexpr(0)  # u and v.
IDENTITY = tl.constexpr(2)  # The bits of two int32: its object, and its rank, which breaks ties in depth.
SHAPE = tl.constexpr(4)  # across, skew, down and peak.
PLANE = tl.constexpr(8)  # slope_u, slope_v, and the least and the greatest 1 / z.
COLOR = tl.constexpr(12)  # red, green, blue and inverse.
FOOTPRINT_FIELDS = tl.constexpr(16)

# gsplat is given each footprint's tiles as a box, in these units to a tile. The box is one unit short on
# each side, so that no rounding can add a tile.
UNITS_PER_TILE = tl.constexpr(4)


@dataclass(frozen=True)
class GpuGaussians:
    """The arrays of `PackedGaussians` that kernels read, however often the asset is placed."""

    gaussians: torch.Tensor
    harmonics: torch.Tensor
    chunk_bounds: torch.Tensor


def upload(device: Device, packed: PackedGaussians) -> GpuGaussians:
    return GpuGaussians(*map(device.constant, (packed.gaussians, packed.harmonics, packed.chunk_bounds)))


class SplatTables(NamedTuple):
    """A world's placed splats."""

    integers: torch.Tensor  # (splats, SPLAT_FIELDS) int64.
    scales: torch.Tensor  # (splats,) float32.


class GpuFootprints(NamedTuple):
    """A slot for each Gaussian of each cluster that a view sees. Where radii are 0, the rest is unwritten."""

    fields: torch.Tensor  # (slots, FOOTPRINT_FIELDS) float32.
    # What gsplat's sort reads: boxes in the stack of windows, and the centers' depths.
    centers: torch.Tensor  # (slots, 2) float32.
    radii: torch.Tensor  # (slots, 2) int32.
    depths: torch.Tensor  # (slots,) float32.


def empty_footprints(device: Device, slots: int) -> GpuFootprints:
    return GpuFootprints(
        device.empty((slots, FOOTPRINT_FIELDS.value), torch.float32),
        device.empty((slots, 2), torch.float32),
        device.empty((slots, 2), torch.int32),
        device.empty(slots, torch.float32),
    )


class GpuTileLists(NamedTuple):
    """Each tile's footprints, nearest first."""

    fields: torch.Tensor  # As in `GpuFootprints`.
    slots: torch.Tensor  # (entries,) int32: rows of `fields`.
    starts: torch.Tensor  # (1, rows, columns) int32: the first entry of each tile in the stack.
