"""Composites a batch of views on the GPU, in the steps of `render/compositor.py`."""

import functools
from collections.abc import Callable

from tickcam.render.gpu.blending import blend_edges, blend_glass
from tickcam.render.gpu.device import Staging
from tickcam.render.gpu.layers import GpuLayer, GpuViews
from tickcam.render.gpu.lighting.ambient_occlusion import load_occlusion
from tickcam.render.gpu.lighting.reflections import load_reflections
from tickcam.render.gpu.meshes import GpuMeshes
from tickcam.render.gpu.shadows.pipeline import load_shadows
from tickcam.render.gpu.surface.scene import load_surfaces
from tickcam.render.lighting.ambient import load_ambient_light
from tickcam.render.splat.gsplat import GsplatSplats
from tickcam.scene.assets import Assets
from tickcam.scene.world import World


class GpuCompositor:
    """A world's stages on the GPU. A stage that the world has no need of is None."""

    def __init__(self, world: World, meshes: GpuMeshes, splats: GsplatSplats, assets: Assets) -> None:
        device = splats.device
        self._has_geoms = bool(world.geoms)
        self._meshes = meshes
        self._geoms = meshes.load(world, assets)
        self._splats = splats.load(world, assets) if world.splats else None
        self._surfaces = load_surfaces(device, world, assets)
        self._shadows = load_shadows(device, world, assets, meshes)
        self._ambient = load_ambient_light(world, assets)
        self._reflections = load_reflections(device, world, assets)
        self._occlusion = load_occlusion(device, world, assets)

    def composite(self, views: GpuViews, staging: Staging, *, is_color_only: bool) -> GpuLayer:
        """Plan every stage, send `staging`, and queue the kernels.

        `is_color_only` says that the caller reads neither depth nor objects.
        """
        target = self._meshes.target()
        light = self._ambient.for_batch(views.host) if self._ambient else None
        metals = None
        if self._reflections and light is not None:
            metals = self._reflections.plan(views, staging, light)
        image = target.add(self._geoms, views, ambient=light, metals=metals.maps if metals else None)
        splats = self._splats.plan(views, staging) if self._splats else None
        needs_surfaces = self._has_geoms or not is_color_only
        surfaces = self._surfaces.plan(views, staging) if self._surfaces and needs_surfaces else None
        shadows = self._shadows.plan(views, staging, target, light, metals) if self._shadows else None
        occlusion = self._occlusion.plan(views, staging) if self._occlusion else None
        staging.send()

        if metals:
            metals.trace()
        if surfaces:
            surfaces.sample()
        target.draw()
        if shadows:
            shadows.darken_geoms(image)

        def add_splats(blend: Callable[[GpuLayer], None], layer: GpuLayer) -> None:
            if surfaces:
                surfaces.draw(blend, layer)
            else:
                blend(layer)
            if shadows:
                shadows.darken_splats(layer)
            if occlusion:
                occlusion.darken(layer)

        layer = image.opaque
        mesh_objects = layer.objects
        if splats:
            if image.edges:  # Splats overwrite object ids, and antialiasing needs those of the meshes.
                mesh_objects = views.device.copy(layer.objects)
            sorted_splats = splats.sort()
            add_splats(sorted_splats.blend, layer)
            if image.glass:
                add_splats(functools.partial(sorted_splats.blend, coverage=image.glass_alpha), image.glass)
        if image.edges:
            layer = blend_edges(views, layer, image.edges, mesh_objects)
        if image.glass and image.glass_alpha is not None:
            blend_glass(views, layer, image.glass, image.glass_alpha)
        return layer
