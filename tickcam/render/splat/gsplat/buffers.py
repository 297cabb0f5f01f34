"""The GPU buffers and their layouts. Triton lets a kernel read only constexpr globals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import triton.language as tl

from tickcam.render.backend import View
from tickcam.render.splat.gsplat.gpu import Gpu
from tickcam.render.splat.inputs import SH_MAX
from tickcam.render.splat.pixel_filter import pixel_filter, supersampled
from tickcam.scene.arrays import Arrays
from tickcam.scene.gaussians import SH_C0

TILE = tl.constexpr(16)  # The side of a tile, in samples. Tiles lie on a grid over the whole image.

# The float32 fields of a footprint, in four groups of four. At (du, dv) samples from its center,
# alpha is 2 ** (peak + uu du du + uv du dv + vv dv dv), and 1 / z is inverse + (slopes . (du, dv)).
CENTER = tl.constexpr(0)  # u, v, object, padding.
SHAPE = tl.constexpr(4)  # uu, uv, vv, peak.
PLANE = tl.constexpr(8)  # slope_u, slope_v, and the least and greatest 1 / z.
COLOR = tl.constexpr(12)  # red, green, blue, inverse.
FOOTPRINT_FIELDS = tl.constexpr(16)

# The int32 fields of a view's rectangle, in samples, and the number of its first pixel in the framebuffer.
LEFT, TOP, COLUMNS, ROWS, FIRST_PIXEL, RECT_FIELDS = map(tl.constexpr, range(6))

# The float32 fields of a view: its clip depth, its `PixelFilter`, and the bounds of x / z and of y / z in the
# Jacobian of the projection.
CLIP, DILATION, BLUR, SLANT_X, SLANT_Y, VIEW_FIELDS = map(tl.constexpr, (0, 1, 2, 3, 5, 7))
_SLANT_MARGIN = 0.15  # gsplat's, as a share of the image.


@dataclass(frozen=True)
class GpuGaussians:
    """An asset's levels of detail as contiguous tensors, in its own frame, however often it is placed."""

    means: torch.Tensor  # (N, 3)
    quats_wxyz: torch.Tensor  # (N, 4), unit.
    scales: torch.Tensor  # (N, 3)
    opacities: torch.Tensor  # (N,)
    sh: torch.Tensor  # (N, K, 3)
    base_colors: torch.Tensor  # (N, 3): the constant harmonic, evaluated.
    first_levels: torch.Tensor  # (N,) uint8; the others are float32.
    last_levels: torch.Tensor  # (N,) uint8.
    cell_m: float

    @property
    def count(self) -> int:
        return len(self.means)

    @property
    def degree(self) -> int:
        return math.isqrt(self.sh.shape[1]) - 1


def upload(gpu: Gpu, levels: Arrays) -> GpuGaussians:
    count = len(levels["means"])

    def tensor(name: str) -> torch.Tensor:
        return torch.tensor(levels[name], device=gpu.device)

    size_mb = (58 * count + levels["sh"].nbytes) / 1e6
    with gpu.explain_out_of_memory(
        f"a splat of {count:,} Gaussians, which takes {size_mb:,.1f} MB",
        "Prune it, drop its higher harmonics, or run fewer workers on this GPU.",
    ):
        sh = tensor("sh").clamp_(-SH_MAX, SH_MAX)
        return GpuGaussians(
            means=tensor("means"),
            quats_wxyz=torch.nn.functional.normalize(tensor("quats_wxyz"), dim=1),
            scales=tensor("scales").abs_(),
            opacities=tensor("opacities").clamp_(min=0),
            sh=sh,
            base_colors=(sh[:, 0] * SH_C0).contiguous(),
            first_levels=tensor("first_levels"),
            last_levels=tensor("last_levels"),
            cell_m=float(levels["cell_m"][0]),
        )


class GpuCameras(NamedTuple):
    """Views whose pixels are the samples of those that were asked for."""

    Ks: torch.Tensor  # (views, 3, 3) float32, for gsplat, whose pixel centers lie on halves.
    fields: torch.Tensor  # (views, VIEW_FIELDS) float32.
    rects: torch.Tensor  # (views, RECT_FIELDS) int32.


class GpuFootprints(NamedTuple):
    """A row for each view and each Gaussian of the scene. Where the radii are 0, the rest is not written."""

    fields: torch.Tensor  # (views, N, FOOTPRINT_FIELDS) float32.
    # For gsplat's sort: the tiles that a footprint meets, as a box measured from the rectangle's first tile.
    centers: torch.Tensor  # (views, N, 2) float32.
    radii: torch.Tensor  # (views, N, 2) int32.
    depths: torch.Tensor  # (views, N) float32.


class GpuFramebuffer(NamedTuple):
    """The rectangles' pixels, one view after another."""

    rgb: torch.Tensor  # (pixels, 3) uint8.
    depth: torch.Tensor  # (pixels,) float32.
    objects: torch.Tensor  # (pixels,) int32.


def first_pixels(views: Sequence[View]) -> list[int]:
    """Return where each view starts in the framebuffer, and lastly its length."""
    return np.cumsum([0, *(view.rect[2] * view.rect[3] for view in views)]).tolist()


def tile_counts(views: Sequence[View], samples: int) -> tuple[int, int]:
    """Return the columns and rows of a grid of tiles that is large enough for each rectangle."""
    rects = samples * np.array([view.rect for view in views])
    columns, rows = (-(-(rects[:, :2] % TILE.value + rects[:, 2:]) // TILE.value)).max(axis=0).tolist()
    return columns, rows


def _view_fields(view: View) -> tuple[float, ...]:
    _, dilation, blur = pixel_filter(view)
    image = np.array([-_SLANT_MARGIN, 1 + _SLANT_MARGIN])
    slants_x = (image * view.width - view.cx - 0.5) / view.fx
    slants_y = (image * view.height - view.cy - 0.5) / view.fy
    return view.clip_m, dilation, blur, *slants_x, *slants_y


def cameras_of(views: Sequence[View], samples: int, device: str) -> GpuCameras:
    sampled = [supersampled(view, samples) for view in views]
    Ks = [((view.fx, 0, view.cx + 0.5), (0, view.fy, view.cy + 0.5), (0, 0, 1)) for view in sampled]
    rects = [(*view.rect, first) for view, first in zip(sampled, first_pixels(views), strict=False)]
    return GpuCameras(
        torch.tensor(Ks, dtype=torch.float32, device=device),
        torch.tensor([_view_fields(view) for view in views], dtype=torch.float32, device=device),
        torch.tensor(rects, dtype=torch.int32, device=device),
    )


def empty_footprints(views: int, gaussians: int, device: str) -> GpuFootprints:
    return GpuFootprints(
        torch.empty((views, gaussians, FOOTPRINT_FIELDS.value), dtype=torch.float32, device=device),
        torch.empty((views, gaussians, 2), dtype=torch.float32, device=device),
        torch.empty((views, gaussians, 2), dtype=torch.int32, device=device),
        torch.empty((views, gaussians), dtype=torch.float32, device=device),
    )
