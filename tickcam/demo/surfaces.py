"""Shapes as sheets of flat Gaussians: each cell of a grid on the surface becomes one."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tickcam.geometry import transforms

# An sRGB colour from 0 to 1, or a function from (N, 3) points in the shape's own frame to (N, 3) colours.
ColorSource = ArrayLike | Callable[[np.ndarray], np.ndarray]


class SurfaceCells(NamedTuple):
    """Small flat patches. `across` x `along` points out of the surface."""

    centres: np.ndarray  # (N, 3)
    across: np.ndarray  # (N, 3), one edge.
    along: np.ndarray  # (N, 3), the other edge.
    colours: np.ndarray  # (N, 3), before lighting.
    glow: np.ndarray  # (N,); 0 is lit by the room, and 1 keeps its colour.

    def moved(
        self, x: float = 0, y: float = 0, z: float = 0, rpy_deg: ArrayLike = (0, 0, 0)
    ) -> "SurfaceCells":
        turn = transforms.rotation_from_rpy(rpy_deg).T
        centres = self.centres @ turn + (x, y, z)
        return self._replace(centres=centres, across=self.across @ turn, along=self.along @ turn)

    def glowing(self, glow: float = 1.0) -> "SurfaceCells":
        return self._replace(glow=np.full_like(self.glow, glow))

    def outside(self, low: ArrayLike, high: ArrayLike) -> "SurfaceCells":
        """Cut out a box. Splats sort by their centres, so a surface just behind another shows through."""
        kept = ~((self.centres > low) & (self.centres < high)).all(axis=1)
        return SurfaceCells(*(field[kept] for field in self))

    def normals(self) -> np.ndarray:
        return normalize(np.cross(self.across, self.along))


def normalize(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def join(parts: Iterable[SurfaceCells]) -> SurfaceCells:
    return SurfaceCells(*map(np.concatenate, zip(*parts, strict=True)))


def cells_from_grid(corners: np.ndarray, paint: ColorSource) -> SurfaceCells:
    """Return the cells of a (U + 1, V + 1, 3) grid of points."""
    a, b, c, d = (
        each.reshape(-1, 3)
        for each in (corners[:-1, :-1], corners[1:, :-1], corners[:-1, 1:], corners[1:, 1:])
    )
    centres = (a + b + c + d) / 4
    colours = np.broadcast_to(paint(centres) if callable(paint) else paint, centres.shape)
    return SurfaceCells(centres, (b + d - a - c) / 2, (c + d - a - b) / 2, colours, np.zeros(len(centres)))


def graded_divisions(length: float, step: float) -> np.ndarray:
    """Divide a centred span into cells that shrink towards both ends, which keeps its edges sharp."""
    rim = min(0.6 * step, length / 3)
    inner = length / 2 - rim
    middle = np.linspace(-inner, inner, 1 + int(np.ceil(2 * inner / step)))
    ends = length / 2 - np.array([0.35 * rim, 0])
    return np.concatenate([-ends[::-1], middle, ends])


def grid(xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    return np.stack(np.meshgrid(xs, ys, [0.0], indexing="ij"), axis=-1)[:, :, 0]


def panel(width: float, height: float, paint: ColorSource, step: float) -> SurfaceCells:
    """Return a rectangle centred in the xy plane that faces +z."""
    return cells_from_grid(grid(graded_divisions(width, step), graded_divisions(height, step)), paint)


def box(size: ArrayLike, paint: ColorSource, *, radius: float = 0.0, step: float = 0.045) -> SurfaceCells:
    """Return a centred box whose edges are rounded by `radius`."""
    half = np.divide(size, 2)
    faces = []
    for axis in range(3):
        u, v = (axis + 1) % 3, (axis + 2) % 3
        spans = [graded_divisions(2 * half[n], step) for n in (u, v)]
        for side in (-1, 1):
            corners = np.roll(grid(side * spans[0], spans[1]), u, axis=-1)
            corners[..., axis] = side * half[axis]
            if radius:
                core = np.clip(corners, radius - half, half - radius)
                corners = core + radius * normalize(corners - core)
            faces.append(cells_from_grid(corners, paint))
    return join(faces)


def lathe(profile: ArrayLike, paint: ColorSource, *, step: float = 0.02) -> SurfaceCells:
    """Turn a line of (radius, z) points about z. Going up, it faces outwards."""
    points = np.asarray(profile, float)
    lengths = np.linalg.norm(np.diff(points, axis=0), axis=1)
    shares = [np.linspace(0, 1, 2 + int(length / step))[:-1] + n for n, length in enumerate(lengths)]
    places = np.concatenate([*shares, [len(lengths)]])
    radii, heights = (np.interp(places, np.arange(len(points)), column) for column in points.T)
    angles = np.linspace(0, 2 * np.pi, max(11, int(2 * np.pi * radii.max() / step)))[:, None]
    corners = np.broadcast_arrays(radii * np.cos(angles), radii * np.sin(angles), heights)
    return cells_from_grid(np.stack(corners, axis=-1), paint)


def rod(radius: float, length: float, paint: ColorSource) -> SurfaceCells:
    return lathe([(radius, 0), (radius, length)], paint, step=0.015)
