"""Cameras' depth, labels and occlusion from the surfaces of a world's splats, for a batch on a GPU."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from tickcam.render.gpu.device import Device, Staging
from tickcam.render.gpu.layers import GpuLayer, GpuViews
from tickcam.render.gpu.surface.bvh import QUERY_LAUNCH, GpuBvhs
from tickcam.render.gpu.surface.lattice import FIELDS, mark_cuts, sample_meshes
from tickcam.render.gpu.surface.occlusion import move_geoms
from tickcam.render.gpu.surface.resolve import resolve_depths
from tickcam.render.gpu.surface.tables import SurfaceTables
from tickcam.render.splat.inputs import SplatPlacements
from tickcam.render.surface.camera.grids import GRID_ARRAYS, occupancy_grid, splat_of_object, surface_records
from tickcam.render.surface.camera.lattice import plan_lattices
from tickcam.render.surface.camera.tables import SURFACE_VIEW, place_surfaces
from tickcam.scene.assets import Assets
from tickcam.scene.world import World


class GpuSurfaces:
    """As `SurfaceScene`."""

    def __init__(self, device: Device, world: World, assets: Assets) -> None:
        self.has_geoms = bool(world.geoms)
        self.bvhs = GpuBvhs(device, world.splats, assets)
        self.splat_of_object = device.constant(splat_of_object(world.splats))
        self._placements = SplatPlacements(world.splats)
        self._surfaces = surface_records(world.splats, assets)
        # The records hold these tensors' addresses, so the tensors must live as long as they do.
        self._grids = [_device_grid(device, assets, splat.asset) for splat in world.splats]
        for name in GRID_ARRAYS:
            self._surfaces[name] = [grid[name].data_ptr() for grid in self._grids]

    def plan(self, views: GpuViews, staging: Staging) -> "SurfacePlan":
        batch = views.host
        records = np.zeros(len(batch), SURFACE_VIEW)
        sample_count = plan_lattices(batch.intrinsics, batch.rects, batch.splat_clip_m, batch.clip_m, records)
        surfaces = np.repeat(self._surfaces[None], len(batch), axis=0)
        place_surfaces(records, self._placements.T_cameras_splats_in(batch), surfaces)
        samples = views.device.empty(sample_count * FIELDS.value, torch.float32)
        tables = SurfaceTables(
            staging.add(records.view(np.int32)), staging.add(surfaces.view(np.int32)), samples
        )
        return SurfacePlan(self, views, tables, sample_count)


@dataclass(frozen=True)
class SurfacePlan:
    """The surfaces in one batch of views."""

    scene: GpuSurfaces
    views: GpuViews
    tables: SurfaceTables
    sample_count: int

    def sample(self) -> None:
        """Fill the lattices, which serve every layer. Call this once, after the staging buffer is sent."""
        device, bvhs = self.views.device, self.scene.bvhs
        lattices = self.sample_count, self.tables, len(self.views.host)
        device.launch(sample_meshes, *lattices, bvhs.tables, bvhs.count, **QUERY_LAUNCH)
        device.launch(mark_cuts, *lattices)

    def draw(self, blend: Callable[[GpuLayer], None], layer: GpuLayer) -> None:
        """As `blend(layer)`, but depth, objects and the occlusion of what is behind follow the surfaces."""
        device, scene, bvhs = self.views.device, self.scene, self.scene.bvhs
        count = self.views.pixel_count
        pixels = count, self.views.tables, self.tables
        drawn = geoms = layer.depth, layer.objects
        if scene.has_geoms:
            geoms = device.empty(count, torch.float32), device.empty(count, torch.int32)
            # One warp a program, since a program steps until its longest march ends.
            device.launch(move_geoms, *pixels, bvhs.tables, bvhs.count, *drawn, *geoms, block=32, num_warps=1)
        blend(layer)
        splats = bvhs.count, scene.splat_of_object, scene.splat_of_object.shape[0]
        device.launch(resolve_depths, *pixels, *splats, *drawn, *geoms, count if scene.has_geoms else 0)


def load_surfaces(device: Device, world: World, assets: Assets) -> GpuSurfaces | None:
    """Return None where every Gaussian keeps its own depth, so that the blend alone draws the same."""
    if all(occupancy_grid(assets, splat.asset)["is_all_unfused"][0] for splat in world.splats):
        return None
    return GpuSurfaces(device, world, assets)


def _device_grid(device: Device, assets: Assets, digest: str) -> dict[str, torch.Tensor]:
    def upload() -> dict[str, torch.Tensor]:
        grid = occupancy_grid(assets, digest)
        return {name: device.constant(grid[name]) for name in GRID_ARRAYS}

    return assets.derived(("occupancy grid", device), [digest], upload)
