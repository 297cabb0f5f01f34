"""Plans the shadows of a batch of views on the host, and darkens their layers on the GPU."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.recfunctions import structured_to_unstructured

from tickcam.errors import GpuMemoryError
from tickcam.render.gpu.device import Device, Staging
from tickcam.render.gpu.layers import GpuLayer, GpuMeshImage, GpuViews
from tickcam.render.gpu.lighting.reflections import ReflectionPlan
from tickcam.render.gpu.meshes import GpuMeshes, GpuMeshTarget
from tickcam.render.gpu.shadows import shading
from tickcam.render.gpu.shadows.clipping import fill_clip_planes
from tickcam.render.gpu.shadows.map_selection import select_maps
from tickcam.render.gpu.shadows.shading import GeomTables
from tickcam.render.gpu.shadows.tables import PLANE_FLOATS, GroupTables
from tickcam.render.gpu.surface.bvh import GpuBvhs
from tickcam.render.lighting.mesh_queries import SplatSurfaces
from tickcam.render.lighting.shadow_casters import CasterGroup, group_casters, has_shadows
from tickcam.render.lighting.shadow_tables import LightTable, geom_of_object, material_table
from tickcam.render.mesh.pyrender.backend import PyrenderScene
from tickcam.scene.assets import Assets
from tickcam.scene.world import World

_TEXELS_MAX = 1 << 28  # Of one group's maps, so that every offset fits 32 bits.
# A program's loops run until its last pixel is filtered, so it is one warp.
_LAUNCH: dict[str, Any] = {"block": 32, "num_warps": 1}


class _GroupPlan(NamedTuple):
    tables: GroupTables
    cell_count: int
    T_mesh_eyes: torch.Tensor | None  # As in `SelectedMaps`. None if no splat has a surface.


class ShadowPlan:
    """The shadows of one batch. Its methods need the staging buffer sent, and the mesh target drawn."""

    def __init__(
        self,
        views: GpuViews,
        groups: list[_GroupPlan],
        bvhs: GpuBvhs | None,
        geom_of_object: torch.Tensor,
        lights: torch.Tensor,
        geoms: GeomTables,
        metals: ReflectionPlan | None,
    ) -> None:
        self._views = views
        self._unclipped = groups
        self._bvhs = bvhs
        self._geoms = geoms
        self._metals = metals.tables if metals else None
        tables = tuple(group.tables for group in groups)
        self._arguments = geom_of_object, len(geom_of_object), tables, lights, lights.shape[1]

    def darken_geoms(self, image: GpuMeshImage) -> None:
        """Shade the opaque layer in place, before splats are drawn over it."""
        geom_count = self._geoms.rgba.shape[1]
        if geom_count:
            self._launch(
                shading.darken_geoms, image.opaque, self._geoms, geom_count, self._metals, image.texture_rgb
            )

    def darken_splats(self, layer: GpuLayer) -> None:
        """Shade the pixels that show splats, in place."""
        self._launch(shading.darken_splats, layer)

    def _launch(self, kernel: Any, layer: GpuLayer, *arguments: Any) -> None:
        views = self._views
        for tables, cell_count, T_mesh_eyes in self._unclipped:
            if self._bvhs and T_mesh_eyes is not None:
                fill_clip_planes(views.device, tables, cell_count, T_mesh_eyes, self._bvhs)
        self._unclipped = []
        views.device.launch(
            kernel, views.pixel_count, views.tables, layer, *self._arguments, *arguments, **_LAUNCH
        )


class GpuShadows:
    def __init__(self, device: Device, world: World, assets: Assets, meshes: GpuMeshes) -> None:
        self._device = device
        self._lights = LightTable(world)
        self._geom_of_object = device.constant(geom_of_object(world))
        self._materials = device.constant(structured_to_unstructured(material_table(world), np.float32))
        self._surfaces = SplatSurfaces(world, assets)
        self._bvhs = GpuBvhs(device, self._surfaces.splats, assets) if self._surfaces.splats else None
        groups = group_casters(world, self._surfaces.meshes, assets)
        self._groups = [(group, meshes.load_for_depth(group.subset.world, assets)) for group in groups]

    def plan(
        self,
        views: GpuViews,
        staging: Staging,
        target: GpuMeshTarget,
        ambient: np.ndarray | None,
        metals: ReflectionPlan | None,
    ) -> ShadowPlan | None:
        """Add the maps to the target. Return None if no view has colour.

        `ambient` is (views, geoms, 4, 4) float32, as `View.ambient`. A batch in which no shadow falls still
        launches the kernels, so that any warm-up compiles them.
        """
        batch = views.host
        if not batch.color.any():
            return None
        groups = [self._plan_group(group, scene, views, staging, target) for group, scene in self._groups]
        lights = self._lights.for_batch(batch)
        geoms = GeomTables(
            self._materials,
            staging.add(batch.environments.geom_rgba.astype(np.float32)),
            None if ambient is None else staging.add(ambient),
        )
        staged_lights = staging.add(lights[..., None].view(np.float32))
        return ShadowPlan(views, groups, self._bvhs, self._geom_of_object, staged_lights, geoms, metals)

    def _plan_group(
        self,
        group: CasterGroup,
        scene: PyrenderScene,
        views: GpuViews,
        staging: Staging,
        target: GpuMeshTarget,
    ) -> _GroupPlan:
        selected = select_maps(group, views.host)
        if selected.texel_count > _TEXELS_MAX:
            raise GpuMemoryError(
                f"These views need {selected.texel_count} texels of shadow maps, and may have {_TEXELS_MAX}. "
                "Render fewer or smaller views, or let fewer lights cast shadows."
            )
        if selected.views:
            texels = target.add_depth(scene, selected.views)
        else:
            texels = self._device.empty(1, torch.float32)
        planes = T_mesh_eyes = None
        if self._bvhs:
            planes = self._device.empty((max(selected.cell_count, 1), PLANE_FLOATS.value), torch.float32)
            T_mesh_eyes = staging.add(selected.T_mesh_eyes)
        starts, frusta, maps = map(staging.add, (selected.starts, selected.frusta, selected.maps))
        return _GroupPlan(GroupTables(starts, frusta, maps, texels, planes), selected.cell_count, T_mesh_eyes)


def load_shadows(device: Device, world: World, assets: Assets, meshes: GpuMeshes) -> GpuShadows | None:
    """Return None for a world that has no shadows, whatever the overrides."""
    return GpuShadows(device, world, assets, meshes) if has_shadows(world) else None
