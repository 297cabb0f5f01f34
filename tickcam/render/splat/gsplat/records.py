"""The tables that the host and the kernels share. Triton lets a kernel read only constexpr globals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import triton.language as tl

from tickcam.render.backend import View

TILE = tl.constexpr(16)  # The side of a tile, in pixels. Tiles lie on a grid over the whole image.

# The float32 fields of a footprint, in four groups that are each moved at once. At (du, dv) pixels from its
# centre, alpha is 2 ** (peak + uu du du + uv du dv + vv dv dv), and 1 / z is inverse + (slopes . (du, dv)).
PLACE = tl.constexpr(0)  # u, v, object, spare.
SHAPE = tl.constexpr(4)  # uu, uv, vv, peak.
PLANE = tl.constexpr(8)  # slope_u, slope_v, and the least and greatest 1 / z.
COLOR = tl.constexpr(12)  # red, green, blue, inverse.
FOOTPRINT_FIELDS = tl.constexpr(16)

# The int32 fields of a view's rectangle, and the number of its first pixel on the canvas.
LEFT, TOP, COLUMNS, ROWS, FIRST_PIXEL, RECT_FIELDS = map(tl.constexpr, range(6))


class Cameras(NamedTuple):
    Ks: torch.Tensor  # (views, 3, 3) float32, for gsplat, whose pixel centres lie on halves.
    clips_m: torch.Tensor  # (views,) float32.
    rects: torch.Tensor  # (views, RECT_FIELDS) int32.


class Footprints(NamedTuple):
    """A row for each view and each Gaussian of the scene. Where the radii are 0, the rest is not written."""

    fields: torch.Tensor  # (views, N, FOOTPRINT_FIELDS) float32.
    # For gsplat's sort: the tiles that a footprint meets, as a box measured from the rectangle's first tile.
    centres: torch.Tensor  # (views, N, 2) float32.
    radii: torch.Tensor  # (views, N, 2) int32.
    depths: torch.Tensor  # (views, N) float32.


class Canvas(NamedTuple):
    """The rectangles' pixels, one view after another."""

    rgb: torch.Tensor  # (pixels, 3) uint8.
    depth: torch.Tensor  # (pixels,) float32.
    objects: torch.Tensor  # (pixels,) int32.


def first_pixels(views: Sequence[View]) -> list[int]:
    """Return where each view starts on the canvas, and lastly the canvas's length."""
    return np.cumsum([0, *(view.rect[2] * view.rect[3] for view in views)]).tolist()


def tile_counts(views: Sequence[View]) -> tuple[int, int]:
    """Return the columns and rows of a grid of tiles that is large enough for each rectangle."""
    rects = np.array([view.rect for view in views])
    columns, rows = (-(-(rects[:, :2] % TILE.value + rects[:, 2:]) // TILE.value)).max(axis=0).tolist()
    return columns, rows


def cameras_of(views: Sequence[View], device: str) -> Cameras:
    Ks = [((view.fx, 0, view.cx + 0.5), (0, view.fy, view.cy + 0.5), (0, 0, 1)) for view in views]
    rects = [(*view.rect, first) for view, first in zip(views, first_pixels(views), strict=False)]
    return Cameras(
        torch.tensor(Ks, dtype=torch.float32, device=device),
        torch.tensor([view.clip_m for view in views], dtype=torch.float32, device=device),
        torch.tensor(rects, dtype=torch.int32, device=device),
    )


def empty_footprints(views: int, gaussians: int, device: str) -> Footprints:
    return Footprints(
        torch.empty((views, gaussians, FOOTPRINT_FIELDS.value), dtype=torch.float32, device=device),
        torch.empty((views, gaussians, 2), dtype=torch.float32, device=device),
        torch.empty((views, gaussians, 2), dtype=torch.int32, device=device),
        torch.empty((views, gaussians), dtype=torch.float32, device=device),
    )
