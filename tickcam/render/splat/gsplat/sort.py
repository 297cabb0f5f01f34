"""Lists each tile's footprints by depth, with gsplat's tile intersection and radix sort."""

import gsplat
import torch
import triton
import triton.language as tl

from tickcam.errors import GpuMemoryError
from tickcam.render.gpu.device import Device, gpu_kernel
from tickcam.render.gpu.layers import program_items
from tickcam.render.gpu.vectors import any_lane
from tickcam.render.splat.gsplat.buffers import (
    FOOTPRINT_FIELDS,
    IDENTITY,
    UNITS_PER_TILE,
    GpuFootprints,
    GpuTileLists,
)

# gsplat counts slots and entries in 32 bits, and the kernels here double or add such counts.
SLOTS_MAX = 1 << 30
ENTRIES_MAX = 1 << 30
# A key has 32 bits for the image and the tile. The stack is one image, which takes one of them.
TILES_MAX = 1 << 30
ROWS_MAX = 1 << 20  # Of the stack. Up to here, float32 holds a box's units with room for rounding.


def check_limit(count: int, limit: int, what: str) -> None:
    """Raise the error that makes a caller split its batch."""
    if count > limit:
        raise GpuMemoryError(
            f'These views need more than {limit:,} {what}, the most that splat="gsplat" sorts at once. '
            "Draw fewer at a time, lower the resolution, or prune the largest Gaussians."
        )


def sort_into_tiles(device: Device, footprints: GpuFootprints, columns: int, rows: int) -> GpuTileLists:
    """Sort into a stack of so many tiles. gsplat waits here, to read the number of entries."""
    device.counts.update(("launch", "wait", "download"))
    boxes = footprints.centers[None], footprints.radii[None], footprints.depths[None]
    _, keys, unranked = gsplat.isect_tiles(*boxes, UNITS_PER_TILE.value, columns, rows)
    entries = keys.numel()
    check_limit(entries, ENTRIES_MAX, "pairs of a footprint and a tile")
    device.counts["launch"] += 1
    starts = gsplat.isect_offset_encode(keys, 1, columns, rows)
    slots = device.empty(entries, torch.int32)
    device.launch(order_ties, entries, keys, unranked, footprints.fields, slots, block=256)
    return GpuTileLists(footprints.fields, slots, starts)


@triton.jit
def _has_key(keys: tl.tensor, entry: tl.tensor, mask: tl.tensor, key: tl.tensor) -> tl.tensor:
    return mask & (tl.load(keys + entry, mask, 0) == key)


@triton.jit
def _rank(fields: tl.tensor, slots: tl.tensor, entry: tl.tensor, mask: tl.tensor) -> tl.tensor:
    at = fields + tl.load(slots + entry, mask, 0).to(tl.int64) * FOOTPRINT_FIELDS
    return tl.load(at + IDENTITY + 1, mask, 0.0).to(tl.int32, bitcast=True)


@gpu_kernel
def order_ties(
    count: int,
    keys: torch.Tensor,
    slots: torch.Tensor,
    fields: torch.Tensor,
    out: torch.Tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Copy the sorted slots, with each run of one tile and depth in the order of its ranks.

    gsplat leaves a run in the order of the clusters. An entry moves by the inversions that it is part of.
    """
    entry, exists = program_items(count, BLOCK)
    key = tl.load(keys + entry)
    ties_before = _has_key(keys, entry - 1, exists & (entry > 0), key)
    ties_after = _has_key(keys, entry + 1, exists & (entry + 1 < count), key)
    rank = _rank(fields, slots, entry, ties_before | ties_after)
    place = entry
    distance = 1
    while any_lane(ties_before | ties_after):
        place -= (ties_before & (_rank(fields, slots, entry - distance, ties_before) > rank)).to(tl.int32)
        place += (ties_after & (_rank(fields, slots, entry + distance, ties_after) < rank)).to(tl.int32)
        distance += 1
        ties_before = _has_key(keys, entry - distance, ties_before & (entry >= distance), key)
        ties_after = _has_key(keys, entry + distance, ties_after & (entry + distance < count), key)
    tl.store(out + place, tl.load(slots + entry), exists)
