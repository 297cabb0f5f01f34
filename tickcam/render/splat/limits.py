"""The thresholds and limits with which both splat back ends project a Gaussian."""

import math

from tickcam.render.splat.pixel_filter import OPACITY_MAX

# gsplat's constants.
ALPHA_MIN = 1 / 255
JACOBIAN_MARGIN = 0.15  # As a fraction of the image.

SIGMAS_MAX = math.sqrt(2 * math.log(OPACITY_MAX / ALPHA_MIN))  # Past this, no alpha reaches ALPHA_MIN.
# Keeps rounding from drawing a sample outside a footprint's box: that sample would depend on the rectangle.
SIGMAS_MARGIN = 0.005
EXTENT_SIGMAS = 4.0  # A footprint's depth stays this near to its center's.

FLATNESS_MIN = 1e-3  # For the depth plane, no scale counts as less than this fraction of the largest.
SLOPE_MAX = 1e20  # Keeps a slope times a distance finite.
EXTENT_MAX = 1e20  # Keeps every inverse depth above 0.
COLOR_MAX = 1e6
CLIP_M_MIN = 1e-6
