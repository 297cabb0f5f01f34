"""Looks up the geoms' ambient occlusion fields, as `lighting.occlusion_fields` does."""

from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from tickcam.render.gpu import vectors
from tickcam.render.gpu.device import Device
from tickcam.render.gpu.records import as_words, load_int, word_of, words_in
from tickcam.render.gpu.vectors import Float3, dot, lerp_vec3, load_vec3, saturate, scaled
from tickcam.render.lighting.occluders import Occluders
from tickcam.render.lighting.occlusion_fields import COMPONENT_MAX, HIDDEN_COSINE, OUTER_CELLS, SHOWN_COSINE

# As `lighting.occlusion_fields.FIELD`, with an index in place of the address.
_FIELD = np.dtype([("first_node", "i4"), ("half", "f4", 3), ("cells", "i4", 3), ("reach_m", "f4")])
FIELD_WORDS = words_in(_FIELD)
_FIRST_NODE = word_of(_FIELD, "first_node")
_HALF = word_of(_FIELD, "half")
_CELLS = word_of(_FIELD, "cells")
_REACH_M = word_of(_FIELD, "reach_m")
_OUTER_CELLS = tl.constexpr(OUTER_CELLS)
_COMPONENT_MAX = tl.constexpr(COMPONENT_MAX)
_SHOWN_COSINE = tl.constexpr(SHOWN_COSINE)
_HIDDEN_COSINE = tl.constexpr(HIDDEN_COSINE)


class FieldTables(NamedTuple):
    fields: torch.Tensor  # A _FIELD for each occluder.
    nodes: torch.Tensor  # int32: those of all distinct fields.


def upload_fields(device: Device, occluders: Occluders) -> FieldTables:
    # Geoms of one shape share their nodes.
    _, firsts, owners = np.unique(occluders.table["nodes"], return_index=True, return_inverse=True)
    nodes = [occluders.fields[index].nodes.ravel() for index in firsts]
    fields = np.empty(len(occluders.table), _FIELD)
    fields["first_node"] = np.cumsum([0, *map(len, nodes)])[owners]
    for name in ("half", "cells", "reach_m"):
        fields[name] = occluders.table[name]
    all_nodes = np.concatenate(nodes) if nodes else np.empty(0, np.int32)
    return FieldTables(device.constant(as_words(fields)), device.constant(all_nodes))


@triton.jit
def gaps_to_box(field: tl.tensor, point: Float3) -> Float3:
    """Return how far each lane's point lies outside the box along each axis, as a fraction of the reach."""
    x, y, z = vectors.subtract(
        (tl.abs(point[0]), tl.abs(point[1]), tl.abs(point[2])), load_vec3(field + _HALF)
    )
    return scaled(
        (tl.maximum(x, 0.0), tl.maximum(y, 0.0), tl.maximum(z, 0.0)), 1.0 / tl.load(field + _REACH_M)
    )


@triton.jit
def _grid_coordinate(
    field: tl.tensor, point: Float3, gaps: Float3, axis: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return each lane's cell along an axis, the fraction of the way across it, and the number of nodes."""
    cells = load_int(field + _CELLS + axis)
    middle = cells.to(tl.float32) * 0.5
    inner = 1 - tl.sqrt(saturate(1 - tl.abs(point[axis]) / tl.load(field + _HALF + axis)))
    from_middle = inner * middle + tl.sqrt(saturate(gaps[axis])) * _OUTER_CELLS
    coordinate = tl.where(point[axis] < 0, -from_middle, from_middle) + (middle + _OUTER_CELLS)
    count = cells + (2 * _OUTER_CELLS + 1)
    cell = tl.minimum(coordinate.to(tl.int32), count - 2)
    return cell, coordinate - cell, count


@triton.jit
def _load_node(node: tl.tensor, mask: tl.tensor) -> Float3:
    packed = tl.load(node, mask, 0)
    return vectors.as_float32((packed << 22 >> 22, packed << 12 >> 22, packed << 2 >> 22))


@triton.jit
def _bilinear(
    first: tl.tensor, step_y: tl.tensor, along_y: tl.tensor, along_z: tl.tensor, mask: tl.tensor
) -> Float3:
    low = lerp_vec3(_load_node(first, mask), _load_node(first + 1, mask), along_z)
    high = lerp_vec3(_load_node(first + step_y, mask), _load_node(first + step_y + 1, mask), along_z)
    return lerp_vec3(low, high, along_y)


@triton.jit
def _above_horizon(vector: Float3, normal: Float3) -> tl.tensor:
    """Return the occlusion by the spherical cap that has this vector, less what is below the horizon."""
    length = tl.minimum(vectors.length(vector), 1.0) + 1e-6
    sine = tl.sqrt(length)  # Of the cap's angular radius.
    cosine = dot(vector, normal) / length
    risen = saturate(0.5 + 0.5 * cosine / sine)
    linear_share = length * length * length * length
    share = tl.maximum(cosine, sine * risen * (risen + (1 - risen) * linear_share))
    return length * share * saturate((cosine - _HIDDEN_COSINE) / (_SHOWN_COSINE - _HIDDEN_COSINE))


@triton.jit
def field_occlusion(
    field: tl.tensor, nodes: tl.tensor, point: Float3, gaps: Float3, normal: Float3, mask: tl.tensor
) -> tl.tensor:
    """Return the fraction of each masked lane's ambient light that is blocked. All are in the box's frame."""
    i, along_x, _ = _grid_coordinate(field, point, gaps, 0)
    j, along_y, count_y = _grid_coordinate(field, point, gaps, 1)
    k, along_z, count_z = _grid_coordinate(field, point, gaps, 2)
    first = nodes + load_int(field + _FIRST_NODE) + ((i * count_y + j) * count_z + k)
    low = _bilinear(first, count_z, along_y, along_z, mask)
    high = _bilinear(first + count_y * count_z, count_z, along_y, along_z, mask)
    # Interpolation leaves a little at the reach, where there must be none.
    fade = saturate(4 - 4 * dot(gaps, gaps))
    return _above_horizon(scaled(lerp_vec3(low, high, along_x), 1 / _COMPONENT_MAX), normal) * fade
