"""Lenses to test with, and projections that share no code with tickcam's."""

import cv2
import numpy as np

from tickcam.calib.intrinsics import Intrinsics


def _lens(model, size, focals, center, distortion):
    fields = dict(zip(("width", "height", "fx", "fy", "cx", "cy"), (*size, *focals, *center), strict=True))
    return Intrinsics(model=model, distortion=distortion, **fields)


_RATIONAL = (11.4, 8.9, -2e-4, 4e-5, 0.62, 11.8, 13.1, 2.76)
LENSES = {
    "pinhole": _lens("pinhole", (640, 480), (455, 461), (311.2, 247.6), ()),
    "barrel": _lens("plumb_bob", (640, 480), (439, 437), (305.6, 243.7), (-0.36, 0.11, 1e-3, 5e-4, 0)),
    "pincushion": _lens("plumb_bob", (640, 480), (500, 505), (325, 236), (0.25, 0.05, -4e-3, 3e-3)),
    "folded": _lens("plumb_bob", (640, 480), (535, 535), (335.7, 240.7), (0.3, -1.04, 1e-3, -2e-3, 0)),
    "rational": _lens("rational_polynomial", (640, 400), (320, 319), (318.2, 197.1), _RATIONAL),
    "fisheye": _lens("equidistant", (640, 360), (399, 398), (321.5, 174.4), (-0.073, -0.023, -0.007, 0.009)),
    "fisheye 200": _lens("equidistant", (560, 560), (160, 161), (281, 277), (0.02, -4e-3, 0, -1e-4)),
    "double sphere": _lens("double_sphere", (640, 480), (122.6, 121.8), (318.9, 235.7), (-0.022, 0.563)),
    "mei": _lens("mei", (560, 560), (534, 533), (286, 282), (2.2, 0.017, 1.65, 4e-4, 4e-4)),
}


def project(k, points):
    """Map (N, 3) points to pixels, by OpenCV where it can. It knows nothing of folds."""
    points = np.array(points, float)
    zero = np.zeros(3)
    K = np.array([[k.fx, 0, k.cx], [0, k.fy, k.cy], [0, 0, 1]])
    x, y, z = points.T
    d = np.linalg.norm(points, axis=1)
    if k.model == "equidistant":
        angle = np.arccos(z / d)
        radius = angle + sum(c * angle ** (2 * n + 3) for n, c in enumerate(k.distortion))
        rotation = np.arctan2(y, x)
        behind = np.column_stack(
            [radius * np.cos(rotation) * k.fx + k.cx, radius * np.sin(rotation) * k.fy + k.cy]
        )
        ahead = cv2.fisheye.projectPoints(points[None], zero, zero, K, np.array(k.distortion))[0][0]
        return np.where(z[:, None] > 0, ahead, behind)
    distortion = k.distortion
    if k.model == "double_sphere":
        (xi, alpha) = k.distortion
        distortion = ()
        points[:, 2] = alpha * np.sqrt(x**2 + y**2 + (xi * d + z) ** 2) + (1 - alpha) * (xi * d + z)
    elif k.model == "mei":
        xi, *distortion = k.distortion
        points[:, 2] = z + xi * d
    return cv2.projectPoints(points, zero, zero, K, np.array(distortion or [0.0] * 4))[0][:, 0]


def pixel_grid(k):
    """Return the (height, width, 2) centres of all pixels."""
    return np.stack(np.meshgrid(np.arange(k.width), np.arange(k.height)), axis=-1).astype(float)
