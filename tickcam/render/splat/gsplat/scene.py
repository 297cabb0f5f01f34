"""A world's splats on the GPU, and the stages that draw a batch of views of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import gsplat
import numpy as np
import torch
import triton

from tickcam.errors import SceneError
from tickcam.geometry import transforms
from tickcam.render.backend import Layer, View
from tickcam.render.splat.gsplat import blend, footprints, records
from tickcam.render.splat.gsplat.cloud import Cloud, upload
from tickcam.render.splat.gsplat.gpu import Gpu
from tickcam.render.splat.gsplat.records import TILE, Cameras, Canvas, Footprints
from tickcam.scene.assets import Assets
from tickcam.scene.world import PlacedSplat, World

# Counting every copy of an asset. gsplat numbers the coefficients of harmonics in 32 bits.
WORLD_GAUSSIANS_MAX = 80_000_000
# Views times Gaussians, which keeps a batch's scratch memory near 1 GB. More would not keep a GPU busier.
BATCH_FOOTPRINTS_MAX = 8_000_000
BATCH_VIEWS_MAX = 64
ENTRIES_MAX = 2_000_000_000  # gsplat numbers the entries of the tiles' lists in an int32.

_FLOAT_MAX = float(np.finfo(np.float32).max)


class GpuScene:
    def __init__(self, gpu: Gpu, world: World, assets: Assets) -> None:
        self._gpu = gpu
        placed = [(splat, _cloud(gpu, assets, splat.asset)) for splat in world.splats]
        # gsplat's projection divides by the count, which for an empty cloud would end the process.
        self._placed = [(splat, cloud) for splat, cloud in placed if cloud.count]
        self._count = sum(cloud.count for _, cloud in placed)
        if self._count > WORLD_GAUSSIANS_MAX:
            raise SceneError(
                f"The scene's splats hold {self._count:,} Gaussians, past the limit of "
                f'{WORLD_GAUSSIANS_MAX:,} for splat="gsplat". Prune them, or place fewer.'
            )
        splats = [splat for splat, _ in self._placed]
        self._entities = np.array([splat.entity for splat in splats], np.intp)
        self._scales = np.array([splat.scale for splat in splats], float)
        poses = np.reshape([(*splat.pos, *splat.quat_wxyz) for splat in splats], (-1, 7))
        self._T_entity_splats = transforms.transform_from_pose(poses)

    def draw(self, views: Sequence[View], behind: Sequence[Layer]) -> list[Layer]:
        for view, layer in zip(views, behind, strict=True):
            if not layer.rgb.shape[:2] == layer.depth.shape == layer.objects.shape == view.rect[:1:-1]:
                raise ValueError(f"The layer behind does not have the shape of the rectangle {view.rect}.")
        layers = list(behind)
        for batch in self._batches(views):
            size = f"{views[batch[0]].width}x{views[batch[0]].height}"
            with self._gpu.room_for(
                f"drawing {self._count:,} Gaussians in views of {size}, {len(batch)} at a time",
                "Prune the splats, lower the resolution, or run fewer workers on this GPU.",
            ):
                drawn = self._draw_batch([views[n] for n in batch], [behind[n] for n in batch])
            for n, layer in zip(batch, drawn, strict=True):
                layers[n] = layer
        return layers

    def _batches(self, views: Sequence[View]) -> Iterator[list[int]]:
        """Yield the numbers of views that have one size and fit in memory together."""
        by_size = defaultdict(list)
        for n, view in enumerate(views):
            if self._count and min(view.rect[2:]) > 0:
                by_size[view.width, view.height].append(n)
        for numbers in by_size.values():
            step = min(max(BATCH_FOOTPRINTS_MAX // self._count, 1), BATCH_VIEWS_MAX)
            yield from (numbers[first : first + step] for first in range(0, len(numbers), step))

    def _draw_batch(self, views: list[View], behind: list[Layer]) -> list[Layer]:
        cameras = records.cameras_of(views, self._gpu.device)
        with torch.cuda.device_of(cameras.Ks):  # Triton launches on the thread's current device.
            columns, rows = records.tile_counts(views)
            lists = _sorted(self._project(views, cameras), columns, rows)
            if not len(lists.slots):
                return behind
            # The GPU is still sorting while the host fills these.
            host = _host_canvas(behind, pinned=cameras.Ks.is_cuda)
            canvas = Canvas(*(part.to(self._gpu.device, non_blocking=True, copy=True) for part in host))
            blend.blend[columns, rows, len(views)](
                lists, len(lists.slots), cameras.rects, canvas, blend.RUN, **blend.OPTIONS
            )
            host.depth.copy_(canvas.depth, non_blocking=True)
            host.objects.copy_(canvas.objects, non_blocking=True)
            host.rgb.copy_(canvas.rgb)  # This one waits, and so for all that came before it.
        return _layers_on(host, views)

    def _poses(self, views: list[View]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return T_camera_asset with the scale in it, and each eye in each asset; both by splat and view."""
        T_camera_splats = np.stack(
            [
                transforms.invert(view.T_world_camera)
                @ (view.T_world_entities[self._entities] @ self._T_entity_splats)
                for view in views
            ],
            axis=1,
        )
        R, offsets = T_camera_splats[..., :3, :3], T_camera_splats[..., :3, 3:]
        scales = self._scales[:, None, None, None]
        eyes = -(R.mT @ offsets).mT / scales
        R *= scales  # gsplat applies this block to means and covariances, and never inverts it.
        return self._tensor(T_camera_splats), self._tensor(eyes)

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        finite = np.ascontiguousarray(array.clip(-_FLOAT_MAX, _FLOAT_MAX), np.float32)
        return torch.from_numpy(finite).to(self._gpu.device)

    def _project(self, views: list[View], cameras: Cameras) -> Footprints:
        out, first = records.empty_footprints(len(views), self._count, self._gpu.device), 0
        for (splat, cloud), T_camera_asset, eyes in zip(self._placed, *self._poses(views), strict=True):
            radii, pixels, depths, conics, compensations = gsplat.fully_fused_projection(
                means=cloud.means,
                covars=None,
                quats=cloud.quats_wxyz,
                scales=cloud.scales,
                viewmats=T_camera_asset,
                Ks=cameras.Ks,
                width=int(views[0].width),
                height=int(views[0].height),
                near_plane=float(min(view.clip_m for view in views)),
                packed=False,
                calc_compensations=bool(splat.antialiased),
                opacities=cloud.opacities,
            )
            view_dependent = cloud.degree > 0 and any(view.color for view in views)
            projected = footprints.Projected(
                quats_wxyz=cloud.quats_wxyz,
                scales=cloud.scales,
                opacities=cloud.opacities,
                T_camera_asset=T_camera_asset,
                radii=radii,
                pixels=pixels,
                depths=depths,
                conics=conics,
                compensations=compensations if splat.antialiased else depths,
                colors=_colors(cloud, eyes, radii) if view_dependent else cloud.base_colors,
            )
            look, blocks = _look(splat, view_dependent), triton.cdiv(cloud.count, footprints.BLOCK.value)
            footprints.write_footprints[blocks, len(views)](
                projected, look, cameras, out, cloud.count, first, self._count, **footprints.OPTIONS
            )
            first += cloud.count
        return out


def _cloud(gpu: Gpu, assets: Assets, digest: str) -> Cloud:
    return assets.derived(("gsplat splat", gpu.device), [digest], lambda: upload(gpu, assets.arrays(digest)))


def _look(splat: PlacedSplat, view_dependent: bool) -> footprints.Look:
    values = splat.scale, *splat.tint, splat.object, splat.antialiased, view_dependent
    return footprints.Look(*(min(float(value), _FLOAT_MAX) for value in values))


def _colors(cloud: Cloud, eyes: torch.Tensor, radii: torch.Tensor) -> torch.Tensor:
    """Evaluate the harmonics in the asset's frame. For several views at once gsplat would copy them all."""
    colors = [
        gsplat.spherical_harmonics(cloud.degree, dirs=cloud.means - eye, coeffs=cloud.sh, masks=seen)
        for eye, seen in zip(eyes, radii[..., 0] > 0, strict=True)
    ]
    return torch.stack(colors) if len(colors) > 1 else colors[0]


def _sorted(found: Footprints, columns: int, rows: int) -> blend.Lists:
    """gsplat waits here for the number of entries. Its sort is stable, so ties keep the scene's order."""
    grid = {"tile_width": columns, "tile_height": rows}
    _, keys, slots = gsplat.isect_tiles(
        found.centres, found.radii, found.depths, tile_size=TILE.value, **grid
    )
    if len(slots) > ENTRIES_MAX:
        raise SceneError(
            f"The splats meet tiles {len(slots):,} times, past the limit of {ENTRIES_MAX:,} for "
            'splat="gsplat". Prune the largest Gaussians, or lower the resolution.'
        )
    return blend.Lists(found.fields, slots, gsplat.isect_offset_encode(keys, len(found.depths), **grid))


def _host_canvas(layers: list[Layer], *, pinned: bool) -> Canvas:
    """torch keeps pinned blocks for reuse, so only the first frames pay for pinning."""
    pixels = sum(layer.depth.size for layer in layers)
    host = Canvas(
        torch.empty((pixels, 3), dtype=torch.uint8, device="cpu", pin_memory=pinned),
        torch.empty(pixels, dtype=torch.float32, device="cpu", pin_memory=pinned),
        torch.empty(pixels, dtype=torch.int32, device="cpu", pin_memory=pinned),
    )
    np.concatenate([layer.rgb.reshape(-1, 3) for layer in layers], out=host.rgb.numpy())
    np.concatenate([layer.depth.ravel() for layer in layers], out=host.depth.numpy())
    np.concatenate([layer.objects.ravel() for layer in layers], out=host.objects.numpy())
    return host


def _layers_on(host: Canvas, views: list[View]) -> list[Layer]:
    """The layers keep the canvas alive, and no later frame gets its memory while they do."""
    rgb, depth, objects = (np.split(part.numpy(), records.first_pixels(views)[1:-1]) for part in host)
    shapes = [view.rect[:1:-1] for view in views]
    return [
        Layer(rgb=rgb[n].reshape(*shape, 3), depth=depth[n].reshape(shape), objects=objects[n].reshape(shape))
        for n, shape in enumerate(shapes)
    ]
