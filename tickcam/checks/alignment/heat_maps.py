"""Pictures of the splat, coloured by its distance from the collision geoms."""

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial import cKDTree

from tickcam.checks.alignment.distances import BodySplats, SurfaceGaps
from tickcam.checks.plots import ReportPicture, encode_jpeg
from tickcam.geometry import transforms

_WIDTH = 320
_HEIGHT = 240
_LEGEND_HEIGHT = 36
_FULL_TOLERANCES = 3  # The colour map saturates at this many times the tolerance.
_STOPS = [-3, -1.001, -1, 1, 1.001, 3]
_RGB = np.array([(20, 50, 230), (110, 200, 255), (60, 190, 90), (60, 190, 90), (255, 220, 60), (225, 25, 25)])


def _colors(tolerances: np.ndarray) -> np.ndarray:
    return np.stack([np.interp(tolerances, _STOPS, channel) for channel in _RGB.T], axis=-1)


def _viewpoints(points: np.ndarray, normals: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """Yield four views' position, direction and focal length: inside a room, or around an object."""
    low, high = np.quantile(points, [0.01, 0.99], axis=0)
    middle = (low + high) / 2
    radius = np.linalg.norm(high - low) / 2
    walls = abs(normals[:, 2]) < 0.5
    is_room = ((middle - points[walls]) * normals[walls]).sum() > 0
    for angle in np.radians([45, 135, 225, 315]):
        forward = np.array([np.cos(angle), np.sin(angle), -0.45])
        if is_room:
            yield middle + (high - low) * (0, 0, 0.1), forward, 0.38 * _WIDTH
        else:
            yield middle - 1.8 * radius * forward, forward, 0.8 * _WIDTH


def _legend(tolerance_mm: float) -> np.ndarray:
    width = 2 * _WIDTH
    legend = np.full((_LEGEND_HEIGHT, width, 3), 255, np.uint8)
    legend[4:16] = _colors(np.linspace(-_FULL_TOLERANCES, _FULL_TOLERANCES, width))
    image = Image.fromarray(legend)
    draw = ImageDraw.Draw(image)
    for step in range(1 - _FULL_TOLERANCES, _FULL_TOLERANCES):
        column = round(width * (0.5 + step / (2 * _FULL_TOLERANCES)))
        text = f"{step * tolerance_mm:+g} mm"
        draw.text((column, 31), text, "black", anchor="ms", font_size=13)
    return np.asarray(image)


def heat_map(title: str, body_splats: BodySplats, gaps: SurfaceGaps, tolerance_mm: float) -> ReportPicture:
    seen = np.isfinite(gaps.gaps_m)
    samples = gaps.samples.where(seen)
    gaps_m = gaps.gaps_m[seen]
    on_splat = samples.points + gaps_m[:, None] * samples.normals
    tree = cKDTree(on_splat)
    colors = _colors(1000 * gaps_m / tolerance_mm)
    spacing_m = 1.5 * np.sqrt(samples.areas_m2.max())
    rows, columns = np.indices((_HEIGHT, _WIDTH)).reshape(2, -1)
    tiles = []
    for eye, forward, focal in _viewpoints(samples.points, samples.normals):
        rays = np.column_stack([np.full(len(rows), focal), _WIDTH / 2 - columns, _HEIGHT / 2 - rows])
        rays = rays / np.linalg.norm(rays, axis=1, keepdims=True) @ transforms.rotation_facing(forward).T
        hits = body_splats.cast(np.tile(eye, (len(rays), 1)), rays, 1000.0)
        gray = np.sqrt(hits.intensity / max(hits.intensity.max(), 1e-6))[:, None]
        tile = np.repeat(235 * gray, 3, axis=1)
        hit_rows = np.flatnonzero(np.isfinite(hits.ranges_m))
        distances, nearest = tree.query(
            eye + hits.ranges_m[hit_rows, None] * rays[hit_rows], distance_upper_bound=spacing_m
        )
        near = np.isfinite(distances)
        tile[hit_rows[near]] = colors[nearest[near]] * (0.45 + 0.55 * gray[hit_rows[near]])
        tiles.append(tile.reshape(_HEIGHT, _WIDTH, 3).astype(np.uint8))
    image = np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:]), _legend(tolerance_mm)])
    image[_HEIGHT - 1 : _HEIGHT + 1] = image[: 2 * _HEIGHT, _WIDTH - 1 : _WIDTH + 1] = 255
    caption = (
        "The splat from four sides. Green is within the tolerance. Yellow to red stands out of its geom, so "
        "a robot sinks into it; blue lies inside, so a robot stops short of it. Grey has no geom near it."
    )
    return ReportPicture(title=title, caption=caption, jpeg=encode_jpeg(Image.fromarray(image)))
