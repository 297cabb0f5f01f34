"""A batch's views and pixels on the GPU. All pixels form one flat list, view by view and row by row."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from tickcam.render.gpu.device import Device, Staging
from tickcam.render.gpu.vectors import any_lane
from tickcam.render.kernels.jit import kernel
from tickcam.render.view_batch import ViewBatch

_SPAN = tl.constexpr(64)  # `ViewTables.span_views` has an entry for every so many pixels.
_FLOATS = tl.constexpr(4)
_INTEGERS = tl.constexpr(7)


class ViewTables(NamedTuple):
    """What kernels know of the views. They read it through the functions below."""

    floats: torch.Tensor  # (V, 4) float32: fx, fy, cx and cy.
    integers: torch.Tensor  # (V + 1, 7) int32: the rectangle, first pixel, environment and `color`.
    span_views: torch.Tensor  # int32: the view of every 64th pixel.


class GpuViews:
    """A batch of views, with the place of each in the flat list of pixels."""

    def __init__(self, host: ViewBatch, staging: Staging) -> None:
        self.host = host
        self.device = staging.device
        count = len(host)
        self.first_pixels = np.empty(count + 1, np.int64)  # It ends with the number of pixels.
        floats = np.zeros((count, _FLOATS.value), np.float32)
        integers = np.zeros((count + 1, _INTEGERS.value), np.int32)
        lenses = host.intrinsics, host.rects, host.color
        instants = host.instants, host.instant_environments
        self.pixel_count = _fill_tables(*lenses, *instants, self.first_pixels, floats, integers)
        span_views = np.empty(-(-self.pixel_count // _SPAN.value), np.int32)
        _fill_spans(self.first_pixels, _SPAN.value, span_views)
        self.tables = ViewTables(staging.add(floats), staging.add(integers), staging.add(span_views))


@kernel
def _fill_tables(
    intrinsics: np.ndarray,  # This and the next four are as in `ViewBatch`.
    rects: np.ndarray,
    color: np.ndarray,
    instants: np.ndarray,
    instant_environments: np.ndarray,
    first_pixels: np.ndarray,  # The rest are filled in.
    floats: np.ndarray,
    integers: np.ndarray,
) -> int:
    """Return the number of pixels."""
    pixels = 0
    for view in range(len(instants)):
        for column in range(4):
            floats[view, column] = intrinsics[view, column]
            integers[view, column] = rects[view, column]
        integers[view, 4] = first_pixels[view] = pixels
        integers[view, 5] = instant_environments[instants[view]]
        integers[view, 6] = color[view]
        pixels += rects[view, 2] * rects[view, 3]
    integers[-1, 4] = first_pixels[-1] = pixels
    return pixels


@kernel
def _fill_spans(first_pixels: np.ndarray, span: int, span_views: np.ndarray) -> None:
    for view in range(len(first_pixels) - 1):
        span_views[-(-first_pixels[view] // span) : -(-first_pixels[view + 1] // span)] = view


class GpuLayer(NamedTuple):
    """As `Layer`, for the P pixels of all views."""

    rgb: torch.Tensor  # (P, 3) uint8.
    depth: torch.Tensor  # (P,) float32.
    objects: torch.Tensor  # (P,) int32.


def empty_layer(device: Device, pixels: int) -> GpuLayer:
    rgb = device.empty((pixels, 3), torch.uint8)
    return GpuLayer(rgb, device.empty(pixels, torch.float32), device.empty(pixels, torch.int32))


class GpuEdges(NamedTuple):
    """As `Edges`, for every pixel. One that no edge crosses has shares of 0."""

    shares: torch.Tensor  # (P, 4) uint8.
    fragments: torch.Tensor  # (P, 4) uint8.
    fragment_depths: torch.Tensor  # (P,) float32.


@dataclass(frozen=True, kw_only=True)
class GpuMeshImage:
    """As `MeshImage`, for the P pixels of all views."""

    opaque: GpuLayer
    edges: GpuEdges | None = None  # None if no view has colour.
    glass: GpuLayer | None = None  # None if no environment has a transparent geom.
    glass_alpha: torch.Tensor | None = None  # (P,) float32.
    # (P, 4) uint8: an opaque geom's texture colour, and white without one. Shadows relight from it, so it is
    # None unless the world has a texture, and a light with a pass of its own.
    texture_rgb: torch.Tensor | None = None


@triton.jit
def program_items(count: tl.tensor, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return this program's items of a `Device.launch`, and which exist. The others repeat the last."""
    items = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    return tl.minimum(items, count - 1), items < count


@triton.jit
def locate(views: ViewTables, pixel: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return the view of pixels that exist, and their column and row within its rectangle."""
    view = tl.load(views.span_views + pixel // _SPAN)
    is_past = pixel >= first_pixel(views, view + 1)
    while any_lane(is_past):
        view += is_past.to(tl.int32)
        is_past = pixel >= first_pixel(views, view + 1)
    index = pixel - first_pixel(views, view)
    columns = tl.load(views.integers + view * _INTEGERS + 2)
    return view, index % columns, index // columns


@triton.jit
def first_pixel(views: ViewTables, view: tl.tensor) -> tl.tensor:
    return tl.load(views.integers + view * _INTEGERS + 4)


@triton.jit
def view_rect(views: ViewTables, view: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Return the left, top, columns and rows."""
    row = views.integers + view * _INTEGERS
    return tl.load(row), tl.load(row + 1), tl.load(row + 2), tl.load(row + 3)


@triton.jit
def view_intrinsics(views: ViewTables, view: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Return fx, fy, cx and cy, in pixels of the whole image."""
    row = views.floats + view * _FLOATS
    return tl.load(row), tl.load(row + 1), tl.load(row + 2), tl.load(row + 3)


@triton.jit
def view_environment(views: ViewTables, view: tl.tensor) -> tl.tensor:
    return tl.load(views.integers + view * _INTEGERS + 5)


@triton.jit
def view_has_color(views: ViewTables, view: tl.tensor) -> tl.tensor:
    return tl.load(views.integers + view * _INTEGERS + 6) != 0
