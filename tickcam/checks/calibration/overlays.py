"""Pictures for the report: corners, depth and lidar drawn over the colours."""

from collections.abc import Sequence

import cv2
import numpy as np

from tickcam.calib.intrinsics import Intrinsics
from tickcam.calib.lenses import lens_of
from tickcam.checks.calibration.shots import PREVIEW_WIDTH_MAX, Shot
from tickcam.checks.plots import Picture

GREEN, RED, BLUE = (20, 200, 70), (240, 40, 30), (40, 110, 255)
ERROR_ZOOM = 50

_SHIFT = 4  # OpenCV draws to a sixteenth of a pixel.
_DOTS_MAX = 2500


class _Canvas:
    def __init__(self, shot: Shot, lens: Intrinsics) -> None:
        height, width, _ = shot.preview.shape
        zoom = PREVIEW_WIDTH_MAX // max(width, height) or 1
        self.rgb = cv2.resize(shot.preview, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_NEAREST)
        self._scale = np.divide(self.rgb.shape[1::-1], (lens.width, lens.height))

    def ring(self, pixel: np.ndarray, radius: float, color: Sequence[int], thickness: int = 1) -> None:
        size = round(radius * (1 << _SHIFT))
        cv2.circle(self.rgb, self._place(pixel), size, color, thickness, cv2.LINE_AA, _SHIFT)

    def line(self, start: np.ndarray, end: np.ndarray, color: Sequence[int]) -> None:
        cv2.line(self.rgb, self._place(start), self._place(end), color, 1, cv2.LINE_AA, _SHIFT)

    def picture(self, title: str, caption: str) -> Picture:
        _, jpeg = cv2.imencode(".jpg", self.rgb[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 85))
        return Picture(title=title, caption=caption, jpeg=jpeg.tobytes())

    def _place(self, pixel: np.ndarray) -> list[int]:
        return (
            np.round(((pixel + 0.5) * self._scale - 0.5).clip(-1e4, 1e4) * (1 << _SHIFT)).astype(int).tolist()
        )


def corners(title: str, shots: Sequence[Shot], errors: Sequence[np.ndarray], lens: Intrinsics) -> Picture:
    """Draw every view's corners over the view that has the most."""
    shown = max(shots, key=lambda shot: len(shot.pixels))
    canvas = _Canvas(shown, lens)
    for shot, shot_errors in zip(shots, errors, strict=True):
        for pixel, error in zip(shot.pixels, shot_errors, strict=True):
            canvas.line(pixel, pixel - ERROR_ZOOM * error, RED)
            canvas.ring(pixel, 6 if shot is shown else 1.5, GREEN, 2 if shot is shown else cv2.FILLED)
    caption = (
        "Rings: the corners found in this view. Dots: those of the other views. "
        f"Red lines: {ERROR_ZOOM} times the step to where the calibration puts each."
    )
    return canvas.picture(title, caption)


def cloud(
    title: str, shot: Shot, lens: Intrinsics, points: np.ndarray, behind_m: np.ndarray, limit_m: float
) -> Picture:
    """`points` are in the camera's frame, and `behind_m` says how far behind the target each lies."""
    canvas, chosen = _Canvas(shot, lens), np.random.default_rng(0).permutation(len(points))[:_DOTS_MAX]
    for pixel, behind in zip(lens_of(lens).project(points[chosen]), behind_m[chosen], strict=True):
        if np.isfinite(pixel).all():
            color = GREEN if abs(behind) <= limit_m else BLUE if behind > 0 else RED
            canvas.ring(pixel, 1.5, color, cv2.FILLED)
    caption = (
        f"Green: within {1000 * limit_m:.2g} mm of the target as the colours place it. "
        "Red: before it. Blue: behind it. Noise mixes red and blue evenly."
    )
    return canvas.picture(title, caption)


def plain(title: str, shot: Shot, lens: Intrinsics) -> Picture:
    return _Canvas(shot, lens).picture(title, "The target should show whole, near the middle.")
