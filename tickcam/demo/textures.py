"""A palette, and procedural textures: functions from (N, 3) points to (N, 3) sRGB colours."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

ColorFunction = Callable[[np.ndarray], np.ndarray]


def rgb(code: int) -> np.ndarray:
    return np.array([code >> 16, code >> 8 & 255, code & 255]) / 255


WHITE, CREAM, INK = map(rgb, (0xF4F1EA, 0xEBDFC8, 0x2B2D33))
RUST, OCHRE, TEAL, NAVY, SAGE = map(rgb, (0xBE5A3A, 0xE0A63C, 0x2F7078, 0x2E4260, 0x9DB0A0))
OAK, WALNUT, LEAF, BRASS = map(rgb, (0xC99C68, 0x80553A, 0x3F7D3C, 0xB89550))


def mix(under: ArrayLike, over: ArrayLike, share: np.ndarray) -> np.ndarray:
    return under + np.clip(share, 0, 1)[:, None] * np.subtract(over, under)


def noise(points: np.ndarray, sizes_m: ArrayLike, rng: np.random.Generator) -> np.ndarray:
    """Return smooth noise of about unit deviation, with features of these sizes along x, y and z."""
    waves = rng.normal(size=(3, 8)) * 2 / np.reshape(sizes_m, (-1, 1))
    return np.sin((points @ waves + rng.uniform(0, 7, 8)).astype(np.float32)).sum(axis=1) / 2


def wood(color: np.ndarray, rng: np.random.Generator) -> ColorFunction:
    """The grain runs along x."""

    def color_at(points: np.ndarray) -> np.ndarray:
        grain = 0.035 * noise(points, (0.7, 0.015, 0.015), rng) + 0.03 * noise(points, (0.9, 0.1, 0.1), rng)
        return color * (1 + grain[:, None] * (1, 1.15, 1.35))

    return color_at


def cloth(color: np.ndarray, rng: np.random.Generator) -> ColorFunction:
    return lambda points: color * rng.normal(1, 0.03, (len(points), 1))


def tiles(side_m: float, colors: tuple[np.ndarray, np.ndarray]) -> ColorFunction:
    """A chequerboard, with a corner at the origin."""
    return lambda points: mix(*colors, np.floor(points[:, :2] / side_m).sum(axis=1) % 2)


def kilim(width: float, depth: float, rng: np.random.Generator) -> ColorFunction:
    """A woven rug: rows of diamonds inside a striped border."""

    def color_at(points: np.ndarray) -> np.ndarray:
        x, y = points[:, 0], points[:, 1]
        diamond = np.abs(x / 0.52 % 1 - 0.5) + np.abs(y / 0.4 % 1 - 0.5)
        field = np.array([OCHRE, RUST, CREAM, NAVY, CREAM, RUST, CREAM])
        colors = field[np.digitize(diamond, (0.09, 0.24, 0.45, 0.55, 0.8, 0.9))]
        from_edge = np.minimum(width / 2 - np.abs(x), depth / 2 - np.abs(y))
        border = np.array([CREAM, RUST, CREAM, NAVY])[np.digitize(from_edge, (0.04, 0.15, 0.19))]
        return mix(colors, border, from_edge < 0.22) * rng.normal(1, 0.03, (len(points), 1))

    return color_at


def hills(
    sky: tuple[int, int], ridges: tuple[int, ...], height: float, rng: np.random.Generator
) -> ColorFunction:
    """A landscape `height` tall: a vertical gradient between the `sky` colours, a sun, and ridges."""

    def color_at(points: np.ndarray) -> np.ndarray:
        place = points / height
        x, y = place[:, 0], place[:, 1]
        colors = mix(rgb(sky[0]), rgb(sky[1]), 2 * y)
        colors = mix(colors, rgb(0xFFF6DC), (0.09 - np.hypot(x - 0.22, y - 0.22)) * 90)
        for n, ridge in enumerate(ridges):
            crest = 0.04 - 0.5 * n / len(ridges) + 0.04 * noise(place * (1, 0, 0), 0.35, rng)
            colors = mix(colors, rgb(ridge), (crest - y) * 120)
        return colors

    return color_at


def arcs(tile_m: float, rng: np.random.Generator) -> ColorFunction:
    """A print of quarter circles on square tiles."""
    inks = np.array([RUST, OCHRE, NAVY, TEAL, INK])[rng.integers(5, size=(8, 8))]
    corners = rng.integers(2, size=(8, 8, 2))

    def color_at(points: np.ndarray) -> np.ndarray:
        cells, within = np.divmod(points[:, :2] / tile_m, 1)
        i, j = cells.astype(int).T % 8
        return mix(CREAM, inks[i, j], (1 - np.linalg.norm(within - corners[i, j], axis=1)) * 25)

    return color_at
