"""The antialiasing filter of both splat back ends, which makes a small picture a large one scaled down.

3DGS adds 0.3 square pixels to each footprint's variance, and a file is trained with that dilation at the
resolution of its photographs. So the dilation is held at a fixed angle below a reference focal length. What
it gives up goes to a Gaussian stand-in for the sample's box filter, which conserves each footprint's integral
(Mip-Splatting's 2D filter). Filtered footprints still blend as if they were uncorrelated, which swells
silhouettes by about the filter's width, so the shortest focal lengths are supersampled too.
"""

from dataclasses import replace
from typing import NamedTuple

from numba.extending import register_jitable

from tickcam.render.backend import View

REFERENCE_FOCAL_PX = 1500.0  # From here on, the picture is gsplat's.
DILATION_PX2 = 0.3
BOX_FILTER_PX2 = 1 / 12  # The variance of a box one sample wide.
SUPERSAMPLED_BELOW_FOCAL_PX = 160.0
# A merged Gaussian may be more than opaque. Its alpha is clamped sample by sample, which flattens its top.
OPACITY_MAX = 4.0


class PixelFilter(NamedTuple):
    """Variances are in square samples.

    With C a footprint's 2D covariance, it is drawn with C + blur * I, and its opacity is multiplied by
    sqrt(det(C + dilation * I) / det(C + blur * I)). An antialiased file has no dilation.
    """

    samples: int  # Along each side of a pixel: 1 or 2.
    dilation: float
    blur: float  # The dilation and the box filter together.


def pixel_filter(view: View) -> PixelFilter:
    return pixel_filter_at(max(view.fx, view.fy))


@register_jitable
def pixel_filter_at(focal_px: float) -> PixelFilter:
    samples = 2 if focal_px < SUPERSAMPLED_BELOW_FOCAL_PX else 1
    share = min(samples * focal_px / REFERENCE_FOCAL_PX, 1.0) ** 2
    dilation = DILATION_PX2 * share
    return PixelFilter(samples, dilation, dilation + BOX_FILTER_PX2 * (1 - share))


@register_jitable
def center_in_samples(center_px: float, samples: int) -> float:
    return samples * (center_px + 0.5) - 0.5


def supersampled(view: View, samples: int) -> View:
    """Return the view whose pixels are this view's samples."""
    if samples == 1:
        return view
    left, top, columns, rows = view.rect
    return replace(
        view,
        fx=samples * view.fx,
        fy=samples * view.fy,
        cx=center_in_samples(view.cx, samples),
        cy=center_in_samples(view.cy, samples),
        width=samples * view.width,
        height=samples * view.height,
        rect=(samples * left, samples * top, samples * columns, samples * rows),
        unread=None,
    )
