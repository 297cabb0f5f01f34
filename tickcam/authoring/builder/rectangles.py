"""Covers the cells of a 2D grid with few rectangles, greedily."""

import numpy as np
from scipy import ndimage


def cover_with_rectangles(
    required: np.ndarray, allowed: np.ndarray, gain_min: int = 1, *, overlap: bool = True
) -> list[np.ndarray]:
    """Return maximal rectangles within `allowed` that cover `required`, each as (2, 2) low and high corners.

    One that would add fewer than `gain_min` cells is left out.
    """
    uncovered = required & allowed
    depths = ndimage.distance_transform_edt(np.pad(allowed, 1))[1:-1, 1:-1]
    seeds = np.argwhere(uncovered)[np.argsort(-depths[uncovered], kind="stable")]
    rectangles = []
    while len(seeds):
        row, column = seeds[0]
        rectangle, gain = _best_rectangle_at(row, column, uncovered, allowed if overlap else uncovered)
        uncovered[cells_of(rectangle)] = False
        if gain >= gain_min:
            rectangles.append(rectangle)
        seeds = seeds[uncovered[tuple(seeds.T)]]
    return rectangles


def cells_of(rectangle: np.ndarray) -> tuple[slice, ...]:
    return tuple(map(slice, *rectangle))


def trimmed(rectangle: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Shrink a rectangle to the bounds of the cells of `mask` in it, of which there must be one."""
    cells = np.argwhere(mask[cells_of(rectangle)])
    return rectangle[0] + np.array([cells.min(axis=0), cells.max(axis=0) + 1])


def _run_lengths(mask: np.ndarray) -> np.ndarray:
    """Count the true cells at the start of each row."""
    return np.where(mask.all(axis=-1), mask.shape[-1], mask.argmin(axis=-1))


def _best_rectangle_at(
    row: int, column: int, uncovered: np.ndarray, allowed: np.ndarray
) -> tuple[np.ndarray, int]:
    """Of the maximal rectangles through a cell, return that with most uncovered cells, and how many."""
    first = row + 1 - int(_run_lengths(allowed[row::-1, column]))
    last = row + int(_run_lengths(allowed[row:, column]))
    # For each row, how far a rectangle that spans from the seed's row to it can extend to each side.
    extents = np.array([_run_lengths(allowed[first:last, column::step]) for step in (-1, 1)])
    before = np.minimum.accumulate(extents[:, row - first :: -1], axis=1)
    after = np.minimum.accumulate(extents[:, row - first :], axis=1)
    # A maximal rectangle ends only where the next row would narrow it.
    ups, downs = (np.flatnonzero(np.diff(each, append=0).any(axis=0)) for each in (before, after))
    ups, downs = (each.ravel() for each in np.meshgrid(ups, downs))
    left, right = np.minimum(before[:, ups], after[:, downs])
    lows = np.column_stack([row - ups, column + 1 - left])
    highs = np.column_stack([row + downs + 1, column + right])
    window = np.array([lows.min(axis=0), highs.max(axis=0)])
    sums = np.pad(uncovered[cells_of(window)], (1, 0)).cumsum(axis=0).cumsum(axis=1)
    (x0, y0), (x1, y1) = (lows - window[0]).T, (highs - window[0]).T
    gains = sums[x1, y1] - sums[x0, y1] - sums[x1, y0] + sums[x0, y0]
    best = np.argmax(gains)
    return np.array([lows[best], highs[best]]), int(gains[best])
