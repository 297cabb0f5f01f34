"""The box around each geom, in the frame of its entity."""

import itertools
from collections.abc import Sequence

import numpy as np

from tickcam.geometry import transforms
from tickcam.render import primitives
from tickcam.render.height_grid import height_grid
from tickcam.scene.assets import Assets
from tickcam.scene.height_fields import is_height_field
from tickcam.scene.world import Geom

_SIGNS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))


class Boxes:
    def __init__(self, geoms: Sequence[Geom], assets: Assets) -> None:
        self.entities = np.array([geom.entity for geom in geoms], int)
        centres, halves = np.array([_box(geom, assets) for geom in geoms]).swapaxes(0, 1)
        T_entity_geoms = transforms.transform_from_pose([(*geom.pos, *geom.quat_wxyz) for geom in geoms])
        self._corners = carry(T_entity_geoms, centres[:, None] + _SIGNS * halves[:, None])
        self._centres = self._corners.mean(axis=1, keepdims=True)

    def corners(self, T_frame_entities: np.ndarray) -> np.ndarray:
        """Return (geoms, 8, 3) points."""
        return carry(T_frame_entities[self.entities], self._corners)

    def centres(self, T_frame_entities: np.ndarray) -> np.ndarray:
        return carry(T_frame_entities[self.entities], self._centres)[:, 0]


def carry(T_a_b: np.ndarray, points_b: np.ndarray) -> np.ndarray:
    """Move (..., N, 3) points by (..., 4, 4) transforms."""
    return points_b @ T_a_b[..., :3, :3].swapaxes(-1, -2) + T_a_b[..., None, :3, 3]


def _box(geom: Geom, assets: Assets) -> np.ndarray:
    """Return the centre and the half-lengths. A plane counts as its origin."""
    if digest := geom.mesh:
        return assets.derived("box", [digest], lambda: _around(_vertices(digest, assets)))
    half = transforms.ORIGIN if geom.shape == "plane" else primitives.half_extents(geom.shape, geom.size)
    return np.array([transforms.ORIGIN, half])


def _vertices(digest: str, assets: Assets) -> np.ndarray:
    stored = assets.stored_arrays(digest)
    if is_height_field(stored):
        return height_grid(digest, assets).vertices.reshape(3, -1).T
    return stored["vertices"]


def _around(vertices: np.ndarray) -> np.ndarray:
    if not len(vertices):
        return np.zeros((2, 3))
    low, high = np.array([(axis.min(), axis.max()) for axis in vertices.T], float).T
    return np.array([high + low, high - low]) / 2
