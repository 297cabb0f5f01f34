"""The geoms that darken splats by ambient occlusion, and their poses in a batch of views."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tickcam.geometry import transforms
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import Record, borrow
from tickcam.render.kernels.rigid import chain_transforms, transform_back
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.lighting.occlusion_fields import FIELD, occlusion_field
from tickcam.scene.arrays import Arrays
from tickcam.scene.assets import Assets
from tickcam.scene.world import World

_CULL_SLACK = 1.01  # Culling errs this far towards keeping an occluder, so that it changes no result.

_OCCLUDER = np.dtype([*FIELD, ("entity", "i8"), ("T_box_entity", "f8", (3, 4))], align=True)
# An occluder in one view.
POSED_OCCLUDER = np.dtype(
    [
        ("T_box_camera", "f4", (3, 4)),
        ("alpha", "f4"),
        ("far_m", "f4"),  # It reaches nothing deeper.
        # The pixels of the whole image that it may reach. Right and bottom are exclusive.
        *((name, "i4") for name in ("left", "top", "right", "bottom")),
    ]
)


class PosedViews(NamedTuple):
    """V views of I instants of E environments, with fields as in `ViewBatch`."""

    intrinsics: np.ndarray
    T_world_cameras: np.ndarray
    instants: np.ndarray
    T_world_entities: np.ndarray
    instant_environments: np.ndarray


class Occluders:
    """Of the world's geoms and then its shadow geoms, those that cast shadows and have an occlusion field."""

    def __init__(self, world: World, assets: Assets) -> None:
        geoms = (*world.geoms, *world.shadow_geoms)
        candidates = {n: occlusion_field(geom, assets) for n, geom in enumerate(geoms) if geom.casts_shadow}
        fields = {index: field for index, field in candidates.items() if field}
        self.fields = list(fields.values())  # Kept alive here, since the table holds only their addresses.
        self._geom_count = len(geoms)
        self._indices = np.array(list(fields), int)
        poses = [(*geoms[index].pos, *geoms[index].quat_wxyz) for index in fields]
        T_geom_entities = transforms.invert(transforms.transform_from_pose(np.reshape(poses, (-1, 7))))
        rows = [
            (*field.row(), geoms[index].entity, field.T_box_geom @ T_geom_entity)
            for (index, field), T_geom_entity in zip(fields.items(), T_geom_entities, strict=True)
        ]
        self.table = np.array(rows, _OCCLUDER)

    def alphas(self, geom_alphas: np.ndarray, meshes: Sequence[Mapping[int, Arrays]]) -> np.ndarray:
        """Return (E, occluders), given the (E, geoms) alphas and `meshes` as in `EnvironmentBatch`."""
        alphas = np.ones((len(geom_alphas), self._geom_count))
        alphas[:, : geom_alphas.shape[1]] = geom_alphas
        if any(meshes):
            for row, deformed in enumerate(meshes):
                alphas[row, list(deformed)] = 0  # Their fields are of another shape.
        return alphas.take(self._indices, axis=1)

    def pose(
        self, views: PosedViews, alphas: np.ndarray, surfaces: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (V, occluders) POSED_OCCLUDER, and (V, surfaces, 3, 4) float32 `T_mesh_camera`.

        `surfaces` is a table of PLACED_MESH.
        """
        posed = np.empty((len(views.instants), len(self.table)), POSED_OCCLUDER)
        T_mesh_cameras = np.empty((len(posed), len(surfaces), 3, 4), np.float32)
        _pose(self.table, alphas, surfaces, *views, posed, T_mesh_cameras)
        return posed, T_mesh_cameras


@inline
def reach_of(occluder: Record, axis: int) -> float:
    """Return a half-length of the box outside which an occluder has no effect."""
    return occluder.half[axis] + occluder.reach_m * f32(_CULL_SLACK)


@inline
def _pixel_range(coordinates: Vector, depths: Vector, focal: float, center: float) -> tuple[int, int]:
    """Return the start and the stop of the pixels that a box may cover along one axis, given its corners."""
    limit = 1 << 30
    if simd.bitmask(~(depths > 0)):
        return (-limit, limit) if simd.bitmask(depths > 0) else (0, 0)
    pixels = simd.clamp(coordinates / depths * focal + center, -limit, limit)
    return int(simd.reduce_min(pixels)) - 1, int(-simd.reduce_min(-pixels)) + 2


@kernel
def _pose(
    occluders: np.ndarray,
    alphas: np.ndarray,
    surfaces: np.ndarray,
    intrinsics: np.ndarray,  # This and the next four are the `PosedViews`.
    T_world_cameras: np.ndarray,
    instants: np.ndarray,
    T_world_entities: np.ndarray,
    instant_environments: np.ndarray,
    all_posed: np.ndarray,  # This and the next are filled in.
    T_mesh_cameras: np.ndarray,
) -> None:
    T_world_cameras, T_world_entities, T_mesh_cameras = borrow(
        (T_world_cameras, T_world_entities, T_mesh_cameras)
    )
    corner = simd.arange(LANES)
    for view in range(len(instants)):
        instant = instants[view]
        for index in range(len(surfaces)):
            mesh = surfaces[index]
            T_world_entity = T_world_entities[instant, mesh.entity]
            chain_transforms(
                mesh.T_mesh_entity, T_world_entity, T_world_cameras[view], T_mesh_cameras[view, index]
            )
        for index in range(len(occluders)):
            occluder = occluders[index]
            posed = all_posed[view, index]
            T_world_entity = T_world_entities[instant, occluder.entity]
            chain_transforms(occluder.T_box_entity, T_world_entity, T_world_cameras[view], posed.T_box_camera)
            corners = (
                simd.to_float((corner & 1) * 2 - 1) * reach_of(occluder, 0),
                simd.to_float((corner & 2) - 1) * reach_of(occluder, 1),
                simd.to_float((corner >> 2) * 2 - 1) * reach_of(occluder, 2),
            )
            x, y, z = transform_back(posed.T_box_camera, corners)
            posed.left, posed.right = _pixel_range(x, z, intrinsics[view, 0], intrinsics[view, 2])
            posed.top, posed.bottom = _pixel_range(y, z, intrinsics[view, 1], intrinsics[view, 3])
            posed.far_m = -simd.reduce_min(-z)
            posed.alpha = min(alphas[instant_environments[instant], index], 1.0)
