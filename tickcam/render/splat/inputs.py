"""What both splat back ends take from a world and a view: checked arrays, poses and tints."""

from collections.abc import Sequence

import numba
import numpy as np

from tickcam.errors import SceneError
from tickcam.geometry import transforms
from tickcam.render.backend import Layer, View
from tickcam.render.kernels.jit import kernel
from tickcam.render.kernels.pointers import borrow, stack_alloc
from tickcam.render.kernels.rigid import compose, relative_transform
from tickcam.render.view_batch import ViewBatch
from tickcam.scene.arrays import Arrays
from tickcam.scene.world import PlacedSplat

GAUSSIAN_ARRAYS = ("means", "quats_wxyz", "scales", "opacities", "sh")
SH_MAX = 1e6  # Coefficients are clamped to this: far past white, and far from overflow.
FLOAT32_MAX = float(np.finfo(np.float32).max)
# A Gaussian centred nearer than this would smear over the whole image.
SPLAT_CLIP_M = 0.05


def checked_gaussian_count(arrays: Arrays) -> int:
    """Return the number of an asset's Gaussians. Refuse wrong shapes, since the kernels check no bounds."""
    shapes = {name: array.shape for name, array in arrays.items()}
    count = shapes.get("means", ())[:1]
    found = [shapes.get(name) for name in GAUSSIAN_ARRAYS]
    if found not in [[(*count, 3), (*count, 4), (*count, 3), count, (*count, k, 3)] for k in (1, 4, 9, 16)]:
        raise SceneError(f"A splat's arrays do not have the shapes of Gaussians: {shapes}. Load it again.")
    return count[0]


def check_layer(view: View, behind: Layer) -> None:
    """Refuse a layer that does not cover the view's rectangle exactly."""
    _, _, columns, rows = view.rect
    shape = (rows, columns)
    if (behind.rgb.shape, behind.depth.shape, behind.objects.shape) != ((*shape, 3), shape, shape):
        raise ValueError(f"The layer behind does not have the shape of the rectangle {view.rect}.")


class SplatPlacements:
    """The values of a world's splats that vary from view to view."""

    def __init__(self, splats: Sequence[PlacedSplat]) -> None:
        self._entities = np.array([splat.entity for splat in splats], np.intp)
        poses = np.reshape([(*splat.pos, *splat.quat_wxyz) for splat in splats], (-1, 7))
        self._T_entity_splats = transforms.transform_from_pose(poses)
        self._tints = np.reshape([splat.tint for splat in splats], (-1, 3))

    def T_cameras_splats(self, views: Sequence[View]) -> np.ndarray:
        """Return (views, splats, 4, 4) rigid transforms, without the splats' scales."""
        T_world_entities = np.array([view.T_world_entities[self._entities] for view in views])
        T_cameras_world = transforms.invert(np.array([view.T_world_camera for view in views]))
        T_world_splats = T_world_entities @ self._T_entity_splats
        return np.ascontiguousarray(T_cameras_world[:, None] @ T_world_splats, np.float64)

    def T_cameras_splats_in(self, batch: ViewBatch) -> np.ndarray:
        """As `T_cameras_splats`."""
        T_cameras_splats = np.zeros((len(batch), len(self._entities), 4, 4))
        poses = batch.T_world_cameras, batch.instants, batch.T_world_entities
        _place_splats(*poses, self._entities, self._T_entity_splats, T_cameras_splats)
        return T_cameras_splats

    def tints(self, view: View) -> np.ndarray:
        """Return (splats, 3) finite float32 tints: those of the view's environment, or else the world's."""
        tints = self._tints
        if view.overrides is not None and view.overrides.splat_tints is not None:
            tints = view.overrides.splat_tints
        return np.ascontiguousarray(np.minimum(tints, FLOAT32_MAX), np.float32)


@kernel
def _place_splats(
    T_world_cameras: np.ndarray,  # This and the next two are as in `ViewBatch`.
    instants: np.ndarray,
    T_world_entities: np.ndarray,
    entities: np.ndarray,
    T_entity_splats: np.ndarray,
    T_cameras_splats: np.ndarray,
) -> None:
    T_world_cameras, T_world_entities = borrow((T_world_cameras, T_world_entities))
    T_entity_splats, T_cameras_splats = borrow((T_entity_splats, T_cameras_splats))
    T_world_splat = numba.carray(stack_alloc(np.float64, 12), (3, 4))
    for view in range(len(instants)):
        for splat in range(len(entities)):
            compose(T_world_entities[instants[view], entities[splat]], T_entity_splats[splat], T_world_splat)
            relative_transform(T_world_cameras[view], T_world_splat, T_cameras_splats[view, splat])
            T_cameras_splats[view, splat, 3, 3] = 1
