"""Divides a lens's image into a grid of tiles, each with a pinhole of its own: its face."""

import functools
import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tickcam.calib.intrinsics import Intrinsics
from tickcam.calib.lens import is_pinhole, lens_of
from tickcam.render.camera.faces import SLOPE_MAX, SOFT_SHARE, Fit, Tile, fit, row_bounds
from tickcam.render.camera.ray_table import ray_table

# Faces that look the same way sort and shape Gaussians alike, so they all do if the lens is this narrow.
PARALLEL_DEG_MAX = 55
AIMED_DEG_MAX = 55
# Colours fade across a seam, to this far on each side. Faces that look different ways differ on splats.
PARALLEL_FADE_PX, AIMED_FADE_DEG = 4, 3
# A back end flattens Gaussians centred well outside the whole image, so an aimed face's is this wide or more.
AIMED_SLOPE_MIN = 0.8
# What one more view costs, and what an aliased pixel does, in drawn pixels.
VIEW_COST, ALIAS_COST = 20_000, 20
STRADDLE = 0.1  # A view also pays for shapes that cross its border, as if it were this many radians larger.
# A mild lens takes one face of at most this many times the frame's pixels, if it needs no more softening
# for that than a periphery may have.
MILD_OVERSCAN = 4 / 3
LAYOUTS_KEPT = 16  # Each holds 12 bytes a pixel.

# Where a side may be cut. The counts are odd, so that no seam crosses the centre.
_CUTS = [(0, 1), (0, 0.2, 0.8, 1), (0, 0.12, 0.3, 0.7, 0.88, 1)]
_CUTS += [tuple(np.linspace(0, 1, count + 1)) for count in (3, 5, 7, 15)]


class Strip(NamedTuple):
    """A column or a row of the grid."""

    start: int  # The pixels that it colours.
    stop: int
    own_start: int  # Those whose depth it gives.
    own_stop: int
    weights: np.ndarray  # From `start` to `stop`. Those of all strips sum to 1.


@dataclass(frozen=True)
class Face:
    column: int
    across: Strip
    down: Strip
    R_face_camera: np.ndarray
    focals: np.ndarray  # (fx, fy)
    bounds: np.ndarray  # (rows, 2, 2): for each row of `down`, the least and the greatest (x / z, y / z).
    whole: np.ndarray  # (2, 2): the same for the whole image of which it draws a rectangle.


@dataclass(frozen=True)
class Layout:
    rays: np.ndarray  # As in `Mosaic`.
    column_weights: np.ndarray
    faces: tuple[Face, ...]
    centre: np.ndarray  # The lens's (cx, cy).


@functools.lru_cache(maxsize=LAYOUTS_KEPT)
def layout_of(intrinsics: Intrinsics) -> Layout:
    rays = ray_table(lens_of(intrinsics))
    faces = _choose_faces(intrinsics, rays)
    column_weights = np.zeros(
        (max((face.column + 1 for face in faces), default=0), rays.shape[2]), np.float32
    )
    for face in faces:
        column_weights[face.column, face.across.start : face.across.stop] = face.across.weights
    return Layout(rays, column_weights, tuple(faces), np.array([intrinsics.cx, intrinsics.cy]))


def _choose_faces(intrinsics: Intrinsics, rays: np.ndarray) -> list[Face]:
    focals = np.array(lens_of(intrinsics).axial_focals())
    # For each column and each row, the cosine of its widest ray.
    cosines = [np.fmin.reduce(rays[: intrinsics.height, 2, : intrinsics.width], axis=axis) for axis in (0, 1)]
    valid = [np.flatnonzero(np.isfinite(each)).tolist() for each in cosines]
    if not valid[0]:
        return []
    pinhole = is_pinhole(intrinsics)
    aimed = not pinhole and bool(np.nanmin(cosines[0]) < math.cos(math.radians(PARALLEL_DEG_MAX)))
    fade_px = math.ceil(focals.max() * math.radians(AIMED_FADE_DEG)) if aimed else PARALLEL_FADE_PX
    options = [[_strips(each[0], each[-1] + 1, cuts, fade_px) for cuts in _CUTS] for each in valid]
    if not aimed:
        (face,) = _faces(rays, options[0][0], options[1][0], focals, aimed)
        if pinhole:
            return [replace(face, focals=focals)]
        pixels = np.prod((face.whole[1] - face.whole[0]) * face.focals)
        share = math.sqrt(MILD_OVERSCAN * intrinsics.width * intrinsics.height / max(pixels, 1))
        if share >= SOFT_SHARE:
            return [replace(face, focals=face.focals * min(share, 1))]
    return _faces(rays, *_cheapest(rays, options, focals, aimed), focals, aimed)


def _strips(start: int, stop: int, cuts: tuple[float, ...], fade_px: int) -> list[Strip]:
    edges = sorted({start + round(cut * (stop - start)) for cut in cuts})
    fade_px, strips = min(fade_px, int(np.diff(edges).min()) // 2), []
    for own_start, own_stop in itertools.pairwise(edges):
        first, last = max(own_start - fade_px, start), min(own_stop + fade_px, stop)
        weights, ramp = np.ones(last - first), (np.arange(2 * fade_px) + 0.5) / max(2 * fade_px, 1)
        if own_start > start:
            weights[: len(ramp)] = ramp
        if own_stop < stop:
            weights[::-1][: len(ramp)] = ramp
        strips.append(Strip(first, last, own_start, own_stop, weights))
    return strips


def _tile(across: Strip, down: Strip) -> Tile:
    return Tile(across.start, across.stop, down.start, down.stop)


def _cheapest(
    rays: np.ndarray, options: list[list[list[Strip]]], focals: np.ndarray, aimed: bool
) -> tuple[list[Strip], list[Strip]]:
    """Try grids from the coarsest on. The finest is the last resort."""
    grids = sorted(itertools.product(*options), key=lambda grid: len(grid[0]) * len(grid[1]))
    best, least = grids[-1], math.inf
    for grid in grids:
        tiles = [_tile(*pair) for pair in itertools.product(*grid)]
        cost = float(VIEW_COST * len(tiles))
        for tile in tiles:
            if cost < least and (found := fit(rays, tile, focals, aimed, thorough=False)):
                cost += _cost(found, aimed)
        if cost < least:
            best, least = grid, cost
    return best[0], best[1]


def _cost(face: Fit, aimed: bool) -> float:
    too_wide = aimed and face.cosine_min < math.cos(math.radians(AIMED_DEG_MAX))
    return (
        math.inf
        if too_wide
        else float(np.prod((face.extent + STRADDLE) * face.focals)) + ALIAS_COST * face.squeezed
    )


def _faces(
    rays: np.ndarray, columns: list[Strip], rows: list[Strip], focals: np.ndarray, aimed: bool
) -> list[Face]:
    faces, shared = [], np.array([[np.inf] * 2, [-np.inf] * 2])
    for down, (column, across) in itertools.product(rows, enumerate(columns)):
        tile = _tile(across, down)
        if found := fit(rays, tile, focals, aimed, thorough=True):
            bounds = row_bounds(rays, tile, found.R_face_camera)
            bounds = bounds.clip(-SLOPE_MAX, SLOPE_MAX) if aimed else bounds
            # Parallel faces share one array, which grows to hold them all.
            whole = np.array([[-AIMED_SLOPE_MIN] * 2, [AIMED_SLOPE_MIN] * 2]) if aimed else shared
            whole[0] = np.fmin(whole[0], np.fmin.reduce(bounds[:, 0]))
            whole[1] = np.fmax(whole[1], np.fmax.reduce(bounds[:, 1]))
            faces.append(Face(column, across, down, found.R_face_camera, found.focals, bounds, whole))
    return faces
