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
from tickcam.render.splat.inputs import SH_MAX, checked_gaussian_count
from tickcam.scene.arrays import Arrays
from tickcam.scene.gaussians import SH_C0

TILE = tl.constexpr(16)  # The side of a tile, in pixels. Tiles lie on a grid over the whole image.

# The float32 fields of a footprint, in four groups of four. At (du, dv) pixels from its center,
# alpha is 2 ** (peak + uu du du + uv du dv + vv dv dv), and 1 / z is inverse + (slopes . (du, dv)).
CENTER = tl.constexpr(0)  # u, v, object, padding.
SHAPE = tl.constexpr(4)  # uu, uv, vv, peak.
PLANE = tl.constexpr(8)  # slope_u, slope_v, and the least and greatest 1 / z.
COLOR = tl.constexpr(12)  # red, green, blue, inverse.
FOOTPRINT_FIELDS = tl.constexpr(16)

# The int32 fields of a view's rectangle, and the number of its first pixel in the framebuffer.
LEFT, TOP, COLUMNS, ROWS, FIRST_PIXEL, RECT_FIELDS = map(tl.constexpr, range(6))


@dataclass(frozen=True)
class GpuGaussians:
    """An asset as contiguous float32 tensors, in its own frame, however often and wherever it is placed."""

    means: torch.Tensor  # (N, 3)
    quats_wxyz: torch.Tensor  # (N, 4), unit.
    scales: torch.Tensor  # (N, 3)
    opacities: torch.Tensor  # (N,)
    sh: torch.Tensor  # (N, K, 3)
    base_colors: torch.Tensor  # (N, 3): the constant harmonic, evaluated.

    @property
    def count(self) -> int:
        return len(self.means)

    @property
    def degree(self) -> int:
        return math.isqrt(self.sh.shape[1]) - 1


def upload(gpu: Gpu, arrays: Arrays) -> GpuGaussians:
    count = checked_gaussian_count(arrays)

    def tensor(name: str) -> torch.Tensor:
        return torch.tensor(np.require(arrays[name], np.float32, ["C", "A"]), device=gpu.device)

    size_mb = 4 * (14 * count + arrays["sh"].size) / 1e6
    with gpu.explain_out_of_memory(
        f"a splat of {count:,} Gaussians, which takes {size_mb:,.1f} MB",
        "Prune it, drop its higher harmonics, or run fewer workers on this GPU.",
    ):
        sh = tensor("sh").clamp_(-SH_MAX, SH_MAX)
        return GpuGaussians(
            means=tensor("means"),
            quats_wxyz=torch.nn.functional.normalize(tensor("quats_wxyz"), dim=1),
            scales=tensor("scales").abs_(),
            opacities=tensor("opacities").clamp_(0, 1),
            sh=sh,
            base_colors=(sh[:, 0] * SH_C0).contiguous(),
        )


class GpuCameras(NamedTuple):
    Ks: torch.Tensor  # (views, 3, 3) float32, for gsplat, whose pixel centers lie on halves.
    clips_m: torch.Tensor  # (views,) float32.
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


def tile_counts(views: Sequence[View]) -> tuple[int, int]:
    """Return the columns and rows of a grid of tiles that is large enough for each rectangle."""
    rects = np.array([view.rect for view in views])
    columns, rows = (-(-(rects[:, :2] % TILE.value + rects[:, 2:]) // TILE.value)).max(axis=0).tolist()
    return columns, rows


def cameras_of(views: Sequence[View], device: str) -> GpuCameras:
    Ks = [((view.fx, 0, view.cx + 0.5), (0, view.fy, view.cy + 0.5), (0, 0, 1)) for view in views]
    rects = [(*view.rect, first) for view, first in zip(views, first_pixels(views), strict=False)]
    return GpuCameras(
        torch.tensor(Ks, dtype=torch.float32, device=device),
        torch.tensor([view.clip_m for view in views], dtype=torch.float32, device=device),
        torch.tensor(rects, dtype=torch.int32, device=device),
    )


def empty_footprints(views: int, gaussians: int, device: str) -> GpuFootprints:
    return GpuFootprints(
        torch.empty((views, gaussians, FOOTPRINT_FIELDS.value), dtype=torch.float32, device=device),
        torch.empty((views, gaussians, 2), dtype=torch.float32, device=device),
        torch.empty((views, gaussians, 2), dtype=torch.int32, device=device),
        torch.empty((views, gaussians), dtype=torch.float32, device=device),
    )
