"""A world's splats on the GPU, and the stages that draw a batch of views of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import gsplat
import numpy as np
import torch
import triton

from tickcam.errors import SceneError
from tickcam.render.backend import Layer, View
from tickcam.render.gpu.device import Device
from tickcam.render.lod.splats import cells_per_depth, splat_levels
from tickcam.render.splat.gsplat import blend, buffers, footprints
from tickcam.render.splat.gsplat.buffers import (
    TILE,
    GpuCameras,
    GpuFootprints,
    GpuFramebuffer,
    GpuGaussians,
    upload,
)
from tickcam.render.splat.gsplat.gpu import Gpu
from tickcam.render.splat.inputs import FLOAT32_MAX, SplatPlacements, check_layer
from tickcam.render.splat.pixel_filter import DILATION_PX2, pixel_filter
from tickcam.scene.assets import Assets
from tickcam.scene.world import PlacedSplat, World

# Counting every instance of an asset, and merged Gaussians. gsplat indexes harmonics in 32 bits.
WORLD_GAUSSIANS_MAX = 80_000_000
# Views times Gaussians, which keeps a batch's scratch memory near 1 GB. More would not keep a GPU busier.
BATCH_FOOTPRINTS_MAX = 8_000_000
BATCH_VIEWS_MAX = 64
ENTRIES_MAX = 2_000_000_000  # gsplat indexes the entries of the tiles' lists in an int32.


class GsplatScene:
    def __init__(self, gpu: Gpu, device: Device, world: World, assets: Assets) -> None:
        self._device = device
        self._gpu = gpu
        self._splats = [(splat, _uploaded(gpu, assets, splat.asset)) for splat in world.splats]
        self._count = sum(gaussians.count for _, gaussians in self._splats)
        if self._count > WORLD_GAUSSIANS_MAX:
            raise SceneError(
                f"The scene's splats hold {self._count:,} Gaussians with their levels of detail, past the "
                f'limit of {WORLD_GAUSSIANS_MAX:,} for splat="gsplat". Prune them, or place fewer.'
            )
        self._placements = SplatPlacements(world.splats)
        self._scales = np.array([splat.scale for splat in world.splats], float)

    def draw(self, views: Sequence[View], behind: Sequence[Layer]) -> list[Layer]:
        for view, layer in zip(views, behind, strict=True):
            check_layer(view, layer)
        layers = list(behind)
        for batch in self._batches(views):
            size = f"{views[batch[0]].width}x{views[batch[0]].height}"
            with self._gpu.explain_out_of_memory(
                f"drawing {self._count:,} Gaussians in views of {size}, {len(batch)} at a time",
                "Prune the splats, lower the resolution, or run fewer workers on this GPU.",
            ):
                drawn = self._draw_batch([views[n] for n in batch], [behind[n] for n in batch])
            for n, layer in zip(batch, drawn, strict=True):
                layers[n] = layer
        return layers

    def _batches(self, views: Sequence[View]) -> Iterator[list[int]]:
        """Yield the indices of views that have one size and sample count, and fit in memory together."""
        by_size = defaultdict(list)
        for n, view in enumerate(views):
            if self._count and min(view.rect[2:]) > 0:
                by_size[view.width, view.height, pixel_filter(view).samples].append(n)
        for indices in by_size.values():
            step = min(max(BATCH_FOOTPRINTS_MAX // self._count, 1), BATCH_VIEWS_MAX)
            yield from (indices[first : first + step] for first in range(0, len(indices), step))

    def _draw_batch(self, views: list[View], behind: list[Layer]) -> list[Layer]:
        samples = pixel_filter(views[0]).samples
        cameras = buffers.cameras_of(views, samples, self._gpu.device)
        with torch.cuda.device_of(cameras.Ks):  # Triton launches on the thread's current device.
            columns, rows = buffers.tile_counts(views, samples)
            lists = _sort_into_tiles(self._project(views, samples, cameras), columns, rows)
            if not len(lists.slots):
                return behind
            # The GPU is still sorting while the host fills these.
            host = _host_framebuffer(behind, pinned=cameras.Ks.is_cuda)
            framebuffer = GpuFramebuffer(
                *(part.to(self._gpu.device, non_blocking=True, copy=True) for part in host)
            )
            self._device.launch_grid(
                blend.blend,
                (columns, rows, len(views)),
                lists,
                len(lists.slots),
                cameras.rects,
                framebuffer,
                samples,
                blend.STEP,
                **blend.OPTIONS,
            )
            host.depth.copy_(framebuffer.depth, non_blocking=True)
            host.objects.copy_(framebuffer.objects, non_blocking=True)
            host.rgb.copy_(framebuffer.rgb)  # This copy blocks, and so waits for all before it.
        return _split_layers(host, views)

    def _poses(self, views: list[View]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return T_camera_asset with its scale, and the camera's position in the asset; by splat and view."""
        T_camera_splats = np.ascontiguousarray(self._placements.T_cameras_splats(views).swapaxes(0, 1))
        R = T_camera_splats[..., :3, :3]
        offsets = T_camera_splats[..., :3, 3:]
        scales = self._scales[:, None, None, None]
        eyes = -(R.mT @ offsets).mT / scales
        R *= scales  # gsplat applies this block to means and covariances, and never inverts it.
        return self._tensor(T_camera_splats), self._tensor(eyes)

    def _tints_and_cells(self, views: list[View]) -> torch.Tensor:
        """Return (splats, views, 4). Triton would recompile for a slice that is not 16-byte aligned."""
        tints = np.stack([self._placements.tints(view) for view in views], axis=1)
        cells = [
            [cells_per_depth(max(view.fx, view.fy), splat.scale, gaussians.cell_m) for view in views]
            for splat, gaussians in self._splats
        ]
        return self._tensor(np.dstack([tints, cells]))

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        finite = np.ascontiguousarray(array.clip(-FLOAT32_MAX, FLOAT32_MAX), np.float32)
        return torch.from_numpy(finite).to(self._gpu.device)

    def _project(self, views: list[View], samples: int, cameras: GpuCameras) -> GpuFootprints:
        out = buffers.empty_footprints(len(views), self._count, self._gpu.device)
        first = 0
        per_splat = zip(self._splats, *self._poses(views), self._tints_and_cells(views), strict=True)
        for (splat, gaussians), T_camera_asset, eyes, tints_and_cells in per_splat:
            if not gaussians.count:
                continue  # gsplat's projection divides by the count, which would end the process.
            radii, pixels, depths, _, _ = gsplat.fully_fused_projection(
                means=gaussians.means,
                covars=None,
                quats=gaussians.quats_wxyz,
                scales=gaussians.scales,
                viewmats=T_camera_asset,
                Ks=cameras.Ks,
                width=int(samples * views[0].width),
                height=int(samples * views[0].height),
                eps2d=DILATION_PX2,  # No view's blur is wider, so the radii hold for all.
                near_plane=float(min(view.clip_m for view in views)),
                packed=False,
                opacities=gaussians.opacities,
            )
            view_dependent = gaussians.degree > 0 and any(view.color for view in views)
            projected = footprints.ProjectedGaussians(
                quats_wxyz=gaussians.quats_wxyz,
                scales=gaussians.scales,
                opacities=gaussians.opacities,
                first_levels=gaussians.first_levels,
                last_levels=gaussians.last_levels,
                T_camera_asset=T_camera_asset,
                radii=radii,
                pixels=pixels,
                depths=depths,
                colors=_colors(gaussians, eyes, radii) if view_dependent else gaussians.base_colors,
                tints_and_cells=tints_and_cells,
            )
            uniforms = _uniforms(splat, view_dependent)
            blocks = triton.cdiv(gaussians.count, footprints.BLOCK.value)
            self._device.launch_grid(
                footprints.write_footprints,
                (blocks, len(views)),
                projected,
                uniforms,
                cameras,
                out,
                gaussians.count,
                first,
                self._count,
                **footprints.OPTIONS,
            )
            first += gaussians.count
        return out


def _uploaded(gpu: Gpu, assets: Assets, digest: str) -> GpuGaussians:
    return assets.derived(
        ("gsplat splat", gpu.device), [digest], lambda: upload(gpu, splat_levels(assets, digest))
    )


def _uniforms(splat: PlacedSplat, view_dependent: bool) -> footprints.SplatUniforms:
    values = splat.scale, splat.object, splat.antialiased, view_dependent
    return footprints.SplatUniforms(*(min(float(value), FLOAT32_MAX) for value in values))


def _colors(gaussians: GpuGaussians, eyes: torch.Tensor, radii: torch.Tensor) -> torch.Tensor:
    """Evaluate the harmonics in the asset's frame. For several views at once gsplat would copy them all."""
    colors = [
        gsplat.spherical_harmonics(
            gaussians.degree, dirs=gaussians.means - eye, coeffs=gaussians.sh, masks=seen
        )
        for eye, seen in zip(eyes, radii[..., 0] > 0, strict=True)
    ]
    return torch.stack(colors) if len(colors) > 1 else colors[0]


def _sort_into_tiles(projected: GpuFootprints, columns: int, rows: int) -> blend.GpuTileLists:
    """gsplat waits here for the number of entries. Its sort is stable, so ties keep the scene's order."""
    grid = {"tile_width": columns, "tile_height": rows}
    _, keys, slots = gsplat.isect_tiles(
        projected.centers, projected.radii, projected.depths, tile_size=TILE.value, **grid
    )
    if len(slots) > ENTRIES_MAX:
        raise SceneError(
            f"The splats meet tiles {len(slots):,} times, past the limit of {ENTRIES_MAX:,} for "
            'splat="gsplat". Prune the largest Gaussians, or lower the resolution.'
        )
    return blend.GpuTileLists(
        projected.fields, slots, gsplat.isect_offset_encode(keys, len(projected.depths), **grid)
    )


def _host_framebuffer(layers: list[Layer], *, pinned: bool) -> GpuFramebuffer:
    """torch keeps pinned blocks for reuse, so only the first frames pay for pinning."""
    pixels = sum(layer.depth.size for layer in layers)
    host = GpuFramebuffer(
        torch.empty((pixels, 3), dtype=torch.uint8, device="cpu", pin_memory=pinned),
        torch.empty(pixels, dtype=torch.float32, device="cpu", pin_memory=pinned),
        torch.empty(pixels, dtype=torch.int32, device="cpu", pin_memory=pinned),
    )
    np.concatenate([layer.rgb.reshape(-1, 3) for layer in layers], out=host.rgb.numpy())
    np.concatenate([layer.depth.ravel() for layer in layers], out=host.depth.numpy())
    np.concatenate([layer.objects.ravel() for layer in layers], out=host.objects.numpy())
    return host


def _split_layers(host: GpuFramebuffer, views: list[View]) -> list[Layer]:
    """The layers are views of the framebuffer, whose memory no later frame gets while they live."""
    rgb, depth, objects = (np.split(part.numpy(), buffers.first_pixels(views)[1:-1]) for part in host)
    shapes = [view.rect[:1:-1] for view in views]
    return [
        Layer(rgb=rgb[n].reshape(*shape, 3), depth=depth[n].reshape(shape), objects=objects[n].reshape(shape))
        for n, shape in enumerate(shapes)
    ]
