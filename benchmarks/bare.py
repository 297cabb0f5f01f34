"""The CPU back ends alone, in this process, with no service around them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from benchmarks import workloads
from tickcam.calib import frames
from tickcam.render.backend import View
from tickcam.render.camera.shutter import pinhole_view
from tickcam.render.composite import SPLAT_CLIP_M
from tickcam.render.mesh.cpu import CpuMeshes
from tickcam.render.splat.cpu import CpuSplats
from tickcam.scene.assets import Assets
from tickcam.sim.appearance import read_appearance
from tickcam.sim.mounts import mount
from tickcam.sim.shapes import Library
from tickcam.sync.cadence import Clock


def bare_kernels(workload: workloads.Workload) -> Callable[[int], np.ndarray]:
    """Return a call that draws a frame, and gives its colours."""
    model, data = workloads.with_eye()
    appearance = read_appearance(model, workload.scene, Library())
    world, assets = appearance.world, Assets(appearance.assets.__getitem__)
    meshes, splats = CpuMeshes().load(world, assets), CpuSplats().load(world, assets)
    camera = mount("eye", workloads.EYE_RIG.cameras["eye"], model, appearance, Clock(0.002), truth=False)

    def view_at(frame: int) -> View:
        workload.aim(data, frame)
        poses = frames.transform_from_pose(appearance.entities.poses(data))
        return replace(pinhole_view(camera.spec, poses, camera.T_entity_sensor), clip_m=SPLAT_CLIP_M)

    views = [view_at(frame) for frame in range(workloads.FRAMES)]

    def draw(frame: int) -> np.ndarray:
        view = [views[frame % len(views)]]
        return splats.draw(view, [meshes.draw(view)[0].opaque])[0].rgb

    return draw
