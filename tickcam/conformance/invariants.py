"""Checks for both kinds of back end, that output does not depend on rectangles, batching or history.

Each check returns the number of pixels that differ.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tickcam.conformance.fixture import VIEW, ConformanceCheck, move_entity, pose, require
from tickcam.render.backend import View

# Draws views of one loaded world. Each result is a list of arrays, of which only the first holds colour.
Draw = Callable[[Sequence[View]], list[list[np.ndarray]]]
# Loads a random world into a back end, given a seed.
Load = Callable[[Any, int], Draw]

_RECTS = ((13, 7, 30, 21), (0, 22, VIEW.width, 1), (VIEW.width - 9, VIEW.height - 5, 9, 5), (33, 20, 1, 1))


def count_differing_pixels(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> int:
    pairs = zip(first, second, strict=True)
    return int(np.sum(np.any([np.atleast_3d(a != b).any(axis=2) for a, b in pairs], axis=0)))


def _rectangles(draw: Draw) -> int:
    (whole,) = draw([VIEW])
    require(len(np.unique(whole[0])) > 8, "Next to nothing was drawn.")
    parts = draw([replace(VIEW, rect=rect) for rect in _RECTS])
    return sum(
        count_differing_pixels(part, [array[top : top + rows, left : left + columns] for array in whole])
        for part, (left, top, columns, rows) in zip(parts, _RECTS, strict=True)
    )


def _batches(draw: Draw) -> int:
    small = replace(VIEW, fx=24.0, fy=25.0, cx=14.5, cy=9.0, width=31, height=20, rect=(0, 0, 31, 20))
    views = [
        small,
        replace(VIEW, rect=_RECTS[0], clip_m=1.5),
        move_entity(small, 2, pose((0.2, -0.1, 0.1), (0, 0, 25))),
        replace(small, T_world_camera=VIEW.T_world_camera @ pose((-0.2, 0.1, 0), (5, 10, 0))),
    ]
    draw([])
    return sum(
        count_differing_pixels(arrays, draw([view])[0])
        for view, arrays in zip(views, draw(views), strict=True)
    )


def _history(draw: Draw, load_other: Callable[[], Draw]) -> int:
    """Count the pixels that change when other views and worlds are drawn, or that are overwritten by them."""
    view = replace(VIEW, rect=_RECTS[0])
    (first,) = draw([view])
    kept = [array.copy() for array in first]
    load_other()([view])
    draw([move_entity(view, 1, pose((0.3, 0.2, 0)))])
    overwritten = count_differing_pixels(first, kept)
    return overwritten + count_differing_pixels(draw([view])[0], kept)


def _colorless(draw: Draw) -> int:
    with_color, without = draw([replace(VIEW, rect=_RECTS[0], color=color) for color in (True, False)])
    return count_differing_pixels(with_color[1:], without[1:])


def invariant_checks(load: Load) -> tuple[ConformanceCheck, ...]:
    def on_one_world(measure: Callable[[Draw], int]) -> Callable[[Any], float]:
        return lambda backend: measure(load(backend, 0))

    def history(backend: Any) -> float:
        return _history(load(backend, 0), lambda: load(backend, 1))

    return (
        ConformanceCheck(
            "rectangles", "A rectangle is a crop of the whole image", 0, "pixels", on_one_world(_rectangles)
        ),
        ConformanceCheck(
            "batches", "A view in a batch equals that view alone", 0, "pixels", on_one_world(_batches)
        ),
        ConformanceCheck("batches", "Other frames and worlds leave a picture as it is", 0, "pixels", history),
        ConformanceCheck(
            "batches", "Depth and objects do not need colour", 0, "pixels", on_one_world(_colorless)
        ),
    )
