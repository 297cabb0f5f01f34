"""The oriented bounding box of each geom, for fitting shadow maps and for sampling ambient light."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from tickcam.geometry import transforms
from tickcam.geometry.transforms import transform_points
from tickcam.render import primitives
from tickcam.render.height_grid import height_grid
from tickcam.render.kernels.jit import inline
from tickcam.render.kernels.vec3 import Float3, as_vec3, dot
from tickcam.scene.arrays import Arrays
from tickcam.scene.assets import Assets
from tickcam.scene.height_fields import is_height_field
from tickcam.scene.world import Geom

_CORNER_SIGNS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))


class GeomBounds:
    def __init__(self, geoms: Sequence[Geom], assets: Assets) -> None:
        self.entities = np.array([geom.entity for geom in geoms], int)
        self._T_entity_geoms = transforms.transform_from_pose(
            [(*geom.pos, *geom.quat_wxyz) for geom in geoms]
        )
        self._boxes = np.array([local_box(geom, assets) for geom in geoms])
        self._loaded_corners = self._corners_of(self._boxes)

    def corners(self, meshes: Mapping[int, Arrays]) -> np.ndarray:
        """Return the (geoms, 8, 3) corners, each in the frame of its geom's entity.

        `meshes` has the present shapes of the geoms that deform, by index.
        """
        if not meshes:
            return self._loaded_corners
        boxes = self._boxes.copy()
        for index, mesh in meshes.items():
            boxes[index] = _box_around(mesh["vertices"])
        return self._corners_of(boxes)

    def _corners_of(self, boxes: np.ndarray) -> np.ndarray:
        centers, halves = boxes.swapaxes(0, 1)
        return transform_points(self._T_entity_geoms, centers[:, None] + _CORNER_SIGNS * halves[:, None])


@inline
def transform_point(T_a_b: np.ndarray, point_b: np.ndarray) -> Float3:
    """As `transforms.transform_points`, for one point in a kernel."""
    point = as_vec3(point_b)
    x = dot(as_vec3(T_a_b[0]), point) + T_a_b[0, 3]
    y = dot(as_vec3(T_a_b[1]), point) + T_a_b[1, 3]
    z = dot(as_vec3(T_a_b[2]), point) + T_a_b[2, 3]
    return x, y, z


@inline
def rotate_back(T_a_b: np.ndarray, vector_a: Float3) -> Float3:
    """Return the vector in the axes of frame b."""
    x = T_a_b[0, 0] * vector_a[0] + T_a_b[1, 0] * vector_a[1] + T_a_b[2, 0] * vector_a[2]
    y = T_a_b[0, 1] * vector_a[0] + T_a_b[1, 1] * vector_a[1] + T_a_b[2, 1] * vector_a[2]
    z = T_a_b[0, 2] * vector_a[0] + T_a_b[1, 2] * vector_a[1] + T_a_b[2, 2] * vector_a[2]
    return x, y, z


def local_box(geom: Geom, assets: Assets) -> np.ndarray:
    """Return the centre and the half-lengths, in the geom's own frame. A plane counts as its origin."""
    digest = geom.mesh
    if digest:
        return assets.derived("bounding box", [digest], lambda: _box_around(_vertices(digest, assets)))
    half = transforms.ORIGIN if geom.shape == "plane" else primitives.half_extents(geom.shape, geom.size)
    return np.array([transforms.ORIGIN, half])


def _vertices(digest: str, assets: Assets) -> np.ndarray:
    stored = assets.stored_arrays(digest)
    if is_height_field(stored):
        return height_grid(digest, assets).vertices.reshape(3, -1).T
    return stored["vertices"]


def _box_around(vertices: np.ndarray) -> np.ndarray:
    if not len(vertices):
        return np.zeros((2, 3))
    low, high = np.array([(axis.min(), axis.max()) for axis in vertices.T], float).T
    return np.array([high + low, high - low]) / 2
