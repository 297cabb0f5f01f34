"""Paints a colour image, a distance image or a point cloud as a BGR tile of a given size."""

import math

import cv2
import numpy as np

BACKGROUND = (30, 24, 20)

_FONT, _FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.45
_TURBO = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_TURBO).reshape(256, 3)
_ROUND_NUMBERS = np.outer(10.0 ** np.arange(-2, 7), (1, 1.5, 2, 3, 4, 5, 6, 8)).ravel()


def label(tile: np.ndarray, text: str, left: int, top: int) -> None:
    (width, _), _ = cv2.getTextSize(text, _FONT, _FONT_SCALE, 1)
    tile[top : top + 22, left : left + width + 12] //= 3
    cv2.putText(tile, text, (left + 6, top + 16), _FONT, _FONT_SCALE, (255, 255, 255), 1, cv2.LINE_AA)


def _round_around(value: float) -> list[float]:
    """Return the round numbers just below and just above a value."""
    above = np.clip(np.searchsorted(_ROUND_NUMBERS, value), 1, len(_ROUND_NUMBERS) - 1)
    return _ROUND_NUMBERS[above - 1 : above + 1].tolist()


class Painter:
    def __init__(self, width: int, height: int) -> None:
        self._width, self._height = width, height
        # The scale of a tile only ever widens, so that a video is steady.
        self._near_m, self._far_m = np.inf, 0.0

    def paint(self, values: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _blank(self) -> np.ndarray:
        return np.tile(np.array(BACKGROUND * self._width, np.uint8), self._height).reshape(
            self._height, -1, 3
        )

    def _fitted(self, image: np.ndarray, shrinking: int) -> np.ndarray:
        height, width = image.shape[:2]
        scale = min(self._width / width, self._height / height)
        size = (max(1, round(width * scale)), max(1, round(height * scale)))
        return cv2.resize(image, size, interpolation=shrinking if scale < 1 else cv2.INTER_NEAREST)

    def _centred(self, bgr: np.ndarray) -> np.ndarray:
        tile, (height, width) = self._blank(), bgr.shape[:2]
        top, left = (self._height - height) // 2, (self._width - width) // 2
        tile[top : top + height, left : left + width] = bgr
        return tile

    def _span(self, distances_m: np.ndarray) -> tuple[float, float]:
        """Return two round distances with nearly all of these between them."""
        if len(distances_m):
            near_m, far_m = np.quantile(distances_m, (0.02, 0.97))
            self._near_m = min(self._near_m, _round_around(near_m)[0])
            self._far_m = max(self._far_m, _round_around(far_m)[1])
        return (self._near_m, self._far_m) if self._far_m else (0.1, 1.0)


class Colour(Painter):
    def paint(self, values: np.ndarray) -> np.ndarray:
        return self._centred(cv2.cvtColor(self._fitted(values, cv2.INTER_AREA), cv2.COLOR_RGB2BGR))


class Distance(Painter):
    """Near is red and far is blue, on a log scale. Pixels with no distance stay dark."""

    def paint(self, values: np.ndarray) -> np.ndarray:
        distances = self._fitted(values, cv2.INTER_NEAREST)
        few = distances[::4, ::4]
        near_m, far_m = self._span(few[np.isfinite(few)])
        valid = np.isfinite(distances)
        shown = np.clip(np.where(valid, distances, near_m), near_m, far_m)
        levels = 245 - 235 / math.log(far_m / near_m) * np.log(shown / near_m)
        bgr = _TURBO.take(levels.astype(np.uint8), axis=0)
        bgr[~valid] = BACKGROUND
        tile = self._centred(bgr)
        label(tile, f"{near_m:g} m (red) to {far_m:g} m (blue)", 8, self._height - 30)
        return tile


class Points(Painter):
    """Seen from above and behind the sensor, whose x axis is an arrow, and coloured by height."""

    # From straight behind, the side walls of a room would be lines.
    _ELEVATION, _AZIMUTH = math.radians(40), math.radians(20)
    _RING = np.exp(2j * np.pi * np.arange(96) / 96)

    def paint(self, values: np.ndarray) -> np.ndarray:
        _, reach_m = self._span(np.hypot(values[::4, 0], values[::4, 1]))
        tile = self._blank()
        ring_m = _round_around(reach_m / 4)[1]
        for radius in np.arange(1, reach_m / ring_m + 0.01) * ring_m:
            ring = radius * np.column_stack([self._RING.real, self._RING.imag, np.zeros(len(self._RING))])
            cv2.polylines(tile, [self._pixels(ring, reach_m, 16)], True, (66, 56, 50), 1, cv2.LINE_AA, 4)

        points = values[np.argsort(values[:, 2])]  # Seen from above, the higher point hides the lower.
        u, v = self._pixels(points, reach_m).T
        inside = (u >= 0) & (u < self._width - 1) & (v >= 0) & (v < self._height - 1)
        colours = _TURBO[np.clip(90 + 520 * points[inside, 2] / reach_m, 25, 225).astype(int)]
        for down, right in ((1, 1), (0, 1), (1, 0), (0, 0)):
            tile[v[inside] + down, u[inside] + right] = colours

        arrow = 0.04 * reach_m * np.array([(2, 0, 0), (-1, 0.8, 0), (-0.3, 0, 0), (-1, -0.8, 0)])
        cv2.fillPoly(tile, [self._pixels(arrow, reach_m, 16)], (255, 255, 255), cv2.LINE_AA, 4)
        label(tile, f"{len(values):,} points, rings every {ring_m:g} m", 8, self._height - 30)
        return tile

    def _pixels(self, points: np.ndarray, reach_m: float, subpixels: int = 1) -> np.ndarray:
        scale = min(0.47 * self._width, 0.57 * self._height) / reach_m
        x, y, z = points.T
        level = (x + 1j * y) * np.exp(1j * self._AZIMUTH)
        upwards = level.real * math.sin(self._ELEVATION) + z * math.cos(self._ELEVATION)
        pixels = np.column_stack(
            [self._width / 2 - scale * level.imag, 0.57 * self._height - scale * upwards]
        )
        return np.clip(pixels * subpixels, -1e6, 1e6).astype(np.int32)


PAINTERS: dict[str, type[Painter]] = {"rgb": Colour, "depth": Distance, "range": Distance, "lidar": Points}
