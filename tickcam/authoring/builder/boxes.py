"""Oriented boxes, which all of a built scene's collision geometry is made of, and queries on them."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tickcam.render.kernels.jit import kernel

THICKNESS_MIN_M = 0.04  # A falling object tunnels through a thinner box.

_CORNER_SIGNS = np.array(list(itertools.product((-1, 1), repeat=3)))


class OrientedBox(NamedTuple):
    center: np.ndarray  # (3,)
    R_world_box: np.ndarray  # (3, 3)
    half_size: np.ndarray  # (3,)

    @classmethod
    def from_bounds(cls, origin: np.ndarray, R_world_box: np.ndarray, bounds: np.ndarray) -> "OrientedBox":
        """`bounds` is (2, 3): the low and high corners, along the box's axes from `origin`."""
        return cls(origin + R_world_box @ bounds.mean(axis=0), R_world_box, (bounds[1] - bounds[0]) / 2)

    def corners(self) -> np.ndarray:
        return self.center + _CORNER_SIGNS * self.half_size @ self.R_world_box.T

    def largest_face_m2(self) -> float:
        return float(4 * np.sort(self.half_size)[1:].prod())

    def moved(self, origin: np.ndarray, R_new_old: np.ndarray) -> "OrientedBox":
        """Return the box in a frame whose origin is the point `origin` of the present one."""
        R_new_box = R_new_old @ self.R_world_box
        center = R_new_old @ (self.center - origin)
        if np.array_equal(R_new_box, R_new_box.round()):
            # MuJoCo poses a geom faster if it is not turned against its body.
            return OrientedBox(center, np.eye(3), np.abs(R_new_box) @ self.half_size)
        return OrientedBox(center, R_new_box, self.half_size)

    def vertical_spans(self, xy: np.ndarray, margin_m: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the heights at which vertical lines through (..., 2) points enter and leave the box.

        The box is first widened by `margin_m` horizontally. A line that misses it leaves before it enters.
        """
        half_size = self.half_size + margin_m * np.linalg.norm(self.R_world_box[:2], axis=0)
        local = (xy - self.center[:2]) @ self.R_world_box[:2]
        rates = np.where(np.abs(self.R_world_box[2]) < 1e-9, 1e-9, self.R_world_box[2])
        middles = self.center[2] - local / rates
        reaches = half_size / np.abs(rates)
        return (middles - reaches).max(axis=-1), (middles + reaches).min(axis=-1)


def signed_distances(points: np.ndarray, boxes: Sequence[OrientedBox], reach_m: float = np.inf) -> np.ndarray:
    """Return each (N, 3) point's distance to the nearest box: negative inside, and at most `reach_m`."""
    order = np.argsort(points[:, 0])
    ordered = np.array(points[order], float, order="C")
    xs = ordered[:, 0].copy()
    nearest = np.full(len(points), float(reach_m))
    for box in boxes:
        half_width_m = np.abs(box.R_world_box[0]) @ box.half_size + reach_m
        span = slice(*np.searchsorted(xs, [box.center[0] - half_width_m, box.center[0] + half_width_m]))
        center, R_world_box, half_size = (np.array(each, float, order="C") for each in box)
        _lower_to_box_distance(ordered[span], center, R_world_box, half_size, nearest[span])
    distances = np.empty(len(points))
    distances[order] = nearest
    return distances


@kernel
def _lower_to_box_distance(
    points: np.ndarray,
    center: np.ndarray,
    R_world_box: np.ndarray,
    half_size: np.ndarray,
    nearest: np.ndarray,
) -> None:
    for row in range(len(points)):
        outside_squared = 0.0
        farthest = -np.inf
        for axis in range(3):
            along = 0.0
            for n in range(3):
                along += (points[row, n] - center[n]) * R_world_box[n, axis]
            past = abs(along) - half_size[axis]
            farthest = max(farthest, past)
            outside_squared += max(past, 0.0) ** 2
        if farthest < nearest[row]:
            nearest[row] = min(nearest[row], np.sqrt(outside_squared) + min(farthest, 0.0))
