"""A world's splats on the GPU, and the stages that draw a batch of views of them: plan, sort and blend."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from tickcam.errors import GpuMemoryError
from tickcam.render.backend import Layer, View
from tickcam.render.gpu.device import Device, Staging
from tickcam.render.gpu.layers import GpuLayer, GpuViews
from tickcam.render.kernels.simd import LANES
from tickcam.render.splat.chunking import CLUSTER
from tickcam.render.splat.gsplat import blend, buffers, project, sort
from tickcam.render.splat.gsplat.buffers import GpuGaussians, GpuTileLists, SplatTables
from tickcam.render.splat.gsplat.cull import HostSplats, cull
from tickcam.render.splat.gsplat.gpu import Gpu
from tickcam.render.splat.inputs import FLOAT32_MAX, SplatPlacements, check_layer
from tickcam.render.splat.packing import PackedGaussians, check_world_size, packed_gaussians
from tickcam.render.view_batch import EnvironmentBatch, ViewBatch
from tickcam.scene.assets import Assets
from tickcam.scene.world import PlacedSplat, World


@dataclass(frozen=True)
class SortedSplats:
    """A batch's footprints, sorted into its tiles."""

    views: GpuViews
    windows: blend.GpuWindows
    lists: GpuTileLists | None  # None if no view sees a cluster.

    def blend(self, layer: GpuLayer, coverage: torch.Tensor | None = None) -> None:
        """Draw over a layer of the views, in place, as `SplatScene.draw` does.

        A pixel is skipped unless its depth, and its entry in the (P,) float32 `coverage`, are above 0.
        """
        if self.lists is None or not self.lists.slots.numel():
            return
        device = self.views.device
        _, rows, columns = self.lists.starts.shape
        count = rows * columns
        tiles = device.block_size(min(count, blend.TILES_MAX), blend.TILES)
        device.launch_grid(
            blend.blend,
            (-(-count // tiles),),
            count,
            columns,
            self.lists,
            self.lists.slots.numel(),
            self.windows,
            self.views.tables,
            layer,
            layer.depth if coverage is None else coverage,
            STEP=device.block_size(blend.STEP_MAX, blend.STEP),
            TILES=tiles,
            **blend.OPTIONS,
        )


@dataclass(frozen=True)
class SplatPlan:
    """The clusters that a batch's views may see. Its staging buffer must be sent before `sort`."""

    splats: SplatTables
    views: GpuViews
    culled: project.GpuCulledViews
    windows: blend.GpuWindows
    columns: int  # Of the stack, in tiles.

    def sort(self) -> SortedSplats:
        """Project and sort, which waits for the GPU once."""
        device = self.views.device
        slots = self.culled.pairs.shape[0] * CLUSTER
        if not slots:
            return SortedSplats(self.views, self.windows, None)
        footprints = buffers.empty_footprints(device, slots)
        arguments = self.splats, self.splats.scales.numel(), self.views.tables, self.culled, footprints
        device.launch(project.project, slots, *arguments, **project.OPTIONS)
        lists = sort.sort_into_tiles(device, footprints, self.columns, self.windows.row_views.numel())
        return SortedSplats(self.views, self.windows, lists)


class GsplatScene:
    def __init__(self, gpu: Gpu, device: Device, world: World, assets: Assets) -> None:
        self._gpu = gpu
        self._device = device
        self._as_loaded = EnvironmentBatch.of_world(world)
        self._placements = SplatPlacements(world.splats)
        # The tables hold these arrays' addresses, so the arrays must live as long as they do.
        self._packed = [packed_gaussians(assets, splat.asset) for splat in world.splats]
        self._count = sum(packed.count for packed in self._packed)
        check_world_size(self._packed)
        self._uploaded = [_uploaded(gpu, device, assets, splat.asset) for splat in world.splats]
        self._clusters = sum(-(-packed.chunks // LANES) for packed in self._packed)
        self._host = _host_splats(world.splats, self._packed, self._uploaded)
        scales = self._host.scales.astype(np.float32)
        self._tables = SplatTables(device.constant(self._host.integers), device.constant(scales))

    def plan(self, views: GpuViews, staging: Staging) -> SplatPlan:
        """Cull on the host. A GpuMemoryError, here or from the sort, says that fewer views would do."""
        batch = views.host
        pairs_max = min(len(batch) * self._clusters, sort.SLOTS_MAX // CLUSTER)
        culled = cull(self._host, batch, self._placements.T_cameras_splats_in(batch), pairs_max)
        sort.check_limit(len(culled.pairs) * CLUSTER, sort.SLOTS_MAX, "projected Gaussians")
        columns = int(culled.windows[:, buffers.COLUMNS.value].max(initial=0))
        row_views = np.arange(len(batch), dtype=np.int32).repeat(culled.windows[:, buffers.ROWS.value])
        sort.check_limit(len(row_views), sort.ROWS_MAX, "rows of tiles")
        sort.check_limit(len(row_views) * columns, sort.TILES_MAX, "tiles")
        staged = project.GpuCulledViews(*map(staging.add, culled))
        windows = blend.GpuWindows(staged.windows, staging.add(row_views))
        return SplatPlan(self._tables, views, staged, windows, columns)

    def draw(self, views: Sequence[View], behind: Sequence[Layer]) -> list[Layer]:
        for view, layer in zip(views, behind, strict=True):
            check_layer(view, layer)
        if not views:
            return []
        with self._device.as_current():
            return self._draw_in_parts(views, behind)

    def _draw_in_parts(self, views: Sequence[View], behind: Sequence[Layer]) -> list[Layer]:
        """Halve the views until they fit."""
        try:
            with self._gpu.explain_out_of_memory(
                f"drawing {self._count:,} Gaussians in a view of {views[0].width}x{views[0].height}",
                "Prune the splats, lower the resolution, or run fewer workers on this GPU.",
            ):
                return self._draw_at_once(views, behind)
        except GpuMemoryError:
            if len(views) == 1:
                raise
        # Out here, the error no longer holds the failed attempt's tensors.
        half = len(views) // 2
        return self._draw_in_parts(views[:half], behind[:half]) + self._draw_in_parts(
            views[half:], behind[half:]
        )

    def _draw_at_once(self, views: Sequence[View], behind: Sequence[Layer]) -> list[Layer]:
        staging = Staging(self._device)
        gpu_views = GpuViews(ViewBatch.of_views(views, self._as_loaded), staging)
        plan = self.plan(gpu_views, staging)
        layer = _staged_layer(behind, staging)
        staging.send()
        plan.sort().blend(layer)
        return _downloaded_layers(gpu_views, layer)


def _uploaded(gpu: Gpu, device: Device, assets: Assets, digest: str) -> GpuGaussians:
    def upload() -> GpuGaussians:
        packed = packed_gaussians(assets, digest)
        size_mb = (packed.gaussians.nbytes + packed.harmonics.nbytes) / 1e6
        with gpu.explain_out_of_memory(
            f"a splat of {packed.count:,} Gaussians, which takes {size_mb:,.1f} MB",
            "Prune it, drop its higher harmonics, or run fewer workers on this GPU.",
        ):
            return buffers.upload(device, packed)

    return assets.derived(("gsplat splat", device), [digest], upload)


def _host_splats(
    splats: Sequence[PlacedSplat], assets: Sequence[PackedGaussians], uploads: Sequence[GpuGaussians]
) -> HostSplats:
    integers = np.empty((len(splats), buffers.SPLAT_FIELDS.value), np.int64)
    first_rank = 0
    for row, splat, packed, uploaded in zip(integers, splats, assets, uploads, strict=True):
        row[:] = (
            uploaded.gaussians.data_ptr(),
            uploaded.harmonics.data_ptr(),
            uploaded.chunk_bounds.data_ptr(),
            packed.cluster_bounds.ctypes.data,
            packed.chunks,
            packed.harmonics.shape[1],
            first_rank,
            splat.object,
            splat.antialiased,
        )
        first_rank += packed.count
    scales = np.array([min(splat.scale, FLOAT32_MAX) for splat in splats], float)
    return HostSplats(integers, scales, np.array([packed.cell_m for packed in assets], float))


def _staged_layer(layers: Sequence[Layer], staging: Staging) -> GpuLayer:
    return GpuLayer(
        staging.add(np.concatenate([layer.rgb.reshape(-1, 3) for layer in layers], dtype=np.uint8)),
        staging.add(np.concatenate([layer.depth.ravel() for layer in layers], dtype=np.float32)),
        staging.add(np.concatenate([layer.objects.ravel() for layer in layers], dtype=np.int32)),
    )


def _downloaded_layers(views: GpuViews, layer: GpuLayer) -> list[Layer]:
    rgb, depth, objects = (np.split(views.device.download(part), views.first_pixels[1:-1]) for part in layer)
    return [
        Layer(rgb=rgb[n].reshape(*shape, 3), depth=depth[n].reshape(shape), objects=objects[n].reshape(shape))
        for n, shape in enumerate(views.host.rects[:, :1:-1].tolist())
    ]
