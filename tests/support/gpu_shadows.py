"""Runs the GPU's shadows alone: the CPU back ends draw their maps and the layers that they darken."""

import copy
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

import numpy as np

from tests.support.backends import shared_backend
from tests.support.interpreter import InterpretedDevice, staged_views, to_device, to_host
from tests.support.lighting import batch_of, compositor_of
from tickcam.render.backend import Overrides, View
from tickcam.render.gpu.layers import GpuMeshImage
from tickcam.render.gpu.lighting.reflections import load_reflections
from tickcam.render.gpu.shadows.pipeline import load_shadows
from tickcam.render.lighting.ambient_occlusion import AmbientOcclusion
from tickcam.render.lighting.geom_subset import GeomSubset
from tickcam.render.lighting.shadows import ShadowTarget


class CpuMaps:
    """Stands in for `GpuMeshes` and its target, and keeps the batches of maps that it has drawn."""

    def __init__(self, device):
        self.device = device
        self.batches = []

    def load_for_depth(self, world, assets):
        return shared_backend("mesh", "cpu").load(world, assets)

    def add_depth(self, scene, batch):
        self.batches.append(batch)
        images = scene.draw([_map_view(batch, index) for index in range(len(batch))])
        return self.device.constant(np.concatenate([image.opaque.depth.ravel() for image in images]))


def _map_view(batch, index):
    environment = batch.view_environments[index]
    environments = batch.environments
    return View(
        **dict(zip(("fx", "fy", "cx", "cy"), batch.intrinsics[index].tolist(), strict=True)),
        width=int(batch.sizes[index, 0]),
        height=int(batch.sizes[index, 1]),
        rect=tuple(batch.rects[index].tolist()),
        clip_m=batch.clip_m[index],
        T_world_camera=batch.T_world_cameras[index],
        T_world_entities=batch.T_world_entities[batch.instants[index]],
        headlight_world=batch.headlights_world[index],
        color=False,
        exact_depth=False,
        overrides=Overrides(
            geom_rgba=environments.geom_rgba[environment], meshes=environments.meshes[environment]
        ),
    )


class Darkened(NamedTuple):
    """A layer for each view."""

    plain: list
    cpu: list
    gpu: list
    maps: list  # The GPU's batches of them.


def _texture_rgb(posed, views):
    """Return (P, 4) uint8, from the geoms in unlit white."""
    white = GeomSubset(posed.world, range(len(posed.world.geoms))).world
    scene = shared_backend("mesh", "cpu").load(white, posed.assets)
    images = scene.draw([replace(view, ambient=None, reflections={}, overrides=None) for view in views])
    return np.pad(np.concatenate([image.opaque.rgb.reshape(-1, 3) for image in images]), ((0, 0), (0, 1)))


def _on_cpu(compositor, views, layers):
    layers = copy.deepcopy(layers)
    targets = [ShadowTarget(number, views[number], layer) for number, layer in enumerate(layers)]
    if batch := compositor.shadows.for_views(views):
        batch.darken(targets, splats=False)
        with mock.patch.object(AmbientOcclusion, "darken"):
            batch.darken(targets, splats=True)
    return layers


def darken_both_ways(posed, views, device=None):
    """Darken the geoms and the splats of the same layers, on the CPU and on the GPU."""
    compositor = compositor_of(posed)
    ambient = compositor.ambient.for_batch(batch_of(posed, views)) if compositor.ambient else None
    lit_views = compositor._with_ambient(views)
    plain = replace(compositor, shadows=None).composite(views, near_m=0.05)

    device = device or InterpretedDevice()
    maps = CpuMaps(device)
    shadows = load_shadows(device, posed.world, posed.assets, maps)
    reflections = load_reflections(device, posed.world, posed.assets)
    gpu_views, staging = staged_views(device, posed.world, views)
    metals = reflections.plan(gpu_views, staging, ambient) if reflections else None
    plan = shadows.plan(gpu_views, staging, maps, ambient, metals)
    staging.send()
    if metals:
        metals.trace()
    layer = to_device(device, plain)
    is_textured = any(material.texture for material in posed.world.materials)
    texture_rgb = device.constant(_texture_rgb(posed, views)) if is_textured else None
    plan.darken_geoms(GpuMeshImage(opaque=layer, texture_rgb=texture_rgb))
    if posed.world.splats:
        plan.darken_splats(layer)
    return Darkened(plain, _on_cpu(compositor, lit_views, plain), to_host(gpu_views, layer), maps.batches)
