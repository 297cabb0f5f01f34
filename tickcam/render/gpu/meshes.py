"""Draws the geoms of a whole batch with the `pyrender` back end, and hands the images to CUDA."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from tickcam.render.backend import View
from tickcam.render.gpu.device import Device, tensor_in
from tickcam.render.gpu.interop import Interop, open_interop
from tickcam.render.gpu.layers import GpuEdges, GpuLayer, GpuMeshImage, GpuViews
from tickcam.render.mesh.pyrender.backend import PyrenderMeshes, PyrenderScene
from tickcam.render.mesh.pyrender.buffers import Span, aligned
from tickcam.render.mesh.pyrender.passes import PlannedImage
from tickcam.render.mesh.pyrender.tables import PLANE_DTYPES, Plane
from tickcam.render.mesh.pyrender.view_tables import SplatLight
from tickcam.render.mesh.validation import count_entities_used
from tickcam.render.view_batch import EnvironmentBatch, ViewBatch
from tickcam.scene.assets import Assets
from tickcam.scene.world import World


class MetalMaps(NamedTuple):
    """The `Reflection` of each geom in each view."""

    weights: np.ndarray  # (V, geoms) float32; 0 for a geom that has none.
    first_texels: np.ndarray  # (V, geoms) int32: where its map starts in `texels`.
    sides: np.ndarray  # (V, geoms) int32
    texels: torch.Tensor  # (T, 3) float32. It is read by `GpuMeshTarget.draw`.


class GpuMeshes:
    def __init__(self, device: Device, backend: PyrenderMeshes) -> None:
        self._device = device
        self._backend = backend
        self._interop = open_interop(device.torch_device)

    def load(self, world: World, assets: Assets) -> PyrenderScene:
        return self._backend.load(world, assets)

    def load_for_depth(self, world: World, assets: Assets) -> PyrenderScene:
        """Also compile what `add_depth` runs: warm-up may need no map, and no later frame should wait."""
        scene = self.load(world, assets)
        view = View(
            fx=1.0,
            fy=1.0,
            cx=0.0,
            cy=0.0,
            width=1,
            height=1,
            rect=(0, 0, 1, 1),
            clip_m=1.0,
            T_world_camera=np.eye(4),
            T_world_entities=np.tile(np.eye(4), (count_entities_used(world), 1, 1)),
            headlight_world=np.zeros(3),
        )
        scene.plan(ViewBatch.of_views([view], EnvironmentBatch.of_world(world)), None)
        return scene

    def target(self) -> "GpuMeshTarget":
        return GpuMeshTarget(self._device, self._backend, self._interop)


class _Pending(NamedTuple):
    image: PlannedImage
    content: torch.Tensor  # The bytes of all its planes.
    metal_texels: torch.Tensor | None


class GpuMeshTarget:
    """The images of one batch, of any scenes. Their tensors hold garbage until `draw`."""

    def __init__(self, device: Device, backend: PyrenderMeshes, interop: Interop) -> None:
        self._device = device
        self._backend = backend
        self._interop = interop
        self._pending: list[_Pending] = []

    def add(
        self,
        scene: PyrenderScene,
        views: GpuViews,
        *,
        ambient: np.ndarray | None = None,
        metals: MetalMaps | None = None,
    ) -> GpuMeshImage:
        """`ambient` is (V, geoms, 4, 4) float32, as `View.ambient`."""
        light = SplatLight() if ambient is None else SplatLight(ambient)
        if metals:
            light = SplatLight(light.ambient, metals.weights, metals.first_texels, metals.sides)
        planes = self._add_planes(scene.plan(views.host, light), metals.texels if metals else None)
        edges = glass = None
        if "shares" in planes:
            edges = GpuEdges(planes["shares"], planes["fragments"], planes["fragment_depths"])
        if "glass_alpha" in planes:
            glass = GpuLayer(planes["glass_rgb"], planes["glass_depth"], planes["glass_objects"])
        return GpuMeshImage(
            opaque=GpuLayer(planes["rgb"], planes["depth"], planes["objects"]),
            edges=edges,
            glass=glass,
            glass_alpha=planes.get("glass_alpha"),
            texture_rgb=planes.get("texture_rgb"),
        )

    def add_depth(self, scene: PyrenderScene, views: ViewBatch) -> torch.Tensor:
        """Return (P,) float32: the depth of the opaque geoms, and +inf where there is none."""
        return self._add_planes(scene.plan(views, None), None)["depth"]

    def draw(self) -> None:
        """Queue one upload, the shaders of every image, and one transfer of them all to CUDA."""
        pending = [each for each in self._pending if each.image.size]
        self._pending = []
        if not pending:
            return
        texels = [each.metal_texels for each in pending]
        metal_spans = _consecutive(0 if each is None else each.nbytes for each in texels)
        metal_copies = [
            (span, each) for span, each in zip(metal_spans, texels, strict=True) if each is not None
        ]
        image_spans = _consecutive(each.image.size for each in pending)
        with self._backend.drawing() as renderer:
            if metal_copies:
                self._device.counts["interop"] += 1
                self._interop.write(renderer.metal_buffer(metal_spans[-1].end), metal_copies)
            self._device.counts.update(("upload", "interop"))
            output = renderer.draw([each.image for each in pending], metal_spans)
            self._interop.read(
                output, list(zip(image_spans, (each.content for each in pending), strict=True))
            )

    def _add_planes(
        self, image: PlannedImage, metal_texels: torch.Tensor | None
    ) -> dict[Plane, torch.Tensor]:
        content = self._device.empty(image.size, torch.uint8)
        self._pending.append(_Pending(image, content, metal_texels))
        pixels = image.pixel_count
        return {
            plane: tensor_in(content, start, (pixels, *PLANE_DTYPES[plane].shape), PLANE_DTYPES[plane].base)
            for plane, start in image.plane_starts.items()
        }


def _consecutive(sizes: Iterable[int]) -> list[Span]:
    sizes = list(sizes)
    return list(map(Span, itertools.accumulate(map(aligned, sizes), initial=0), sizes))
