"""The CPU back ends alone, with no service around them: in this process, or in another."""

import contextlib
import multiprocessing
from collections.abc import Callable, Iterator
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from benchmarks import workloads
from tickcam.geometry import transforms
from tickcam.render.backend import Layer, View
from tickcam.render.camera.pipeline import pinhole_view
from tickcam.render.compositor import SPLAT_CLIP_M
from tickcam.render.mesh.cpu import CpuMeshes
from tickcam.render.splat.cpu import CpuSplats
from tickcam.scene.assets import Assets
from tickcam.sim.poses.mounts import mount_sensor
from tickcam.sim.visuals.assets import ModelAssetCache
from tickcam.sim.visuals.visual_scene import read_visual_scene
from tickcam.sync.cadence import Clock

_SHAPE = (workloads.INTRINSICS.height, workloads.INTRINSICS.width)
_SAMPLE = np.dtype([("rgb", np.uint8, (*_SHAPE, 3)), ("depth", np.float32, _SHAPE)])
_ANSWER_S_MAX = 600


def bare_kernels(workload: workloads.Workload) -> Callable[[int], Layer]:
    """Return a call that draws a frame."""
    model, data = workloads.with_eye()
    appearance = read_visual_scene(model, workload.scene, ModelAssetCache())
    world, assets = appearance.world, Assets(appearance.assets.__getitem__)
    meshes, splats = CpuMeshes().load(world, assets), CpuSplats().load(world, assets)
    camera = mount_sensor(
        "eye", workloads.EYE_RIG.cameras["eye"], model, appearance, Clock(0.002), truth=False
    )

    def view_at(frame: int) -> View:
        workload.aim(data, frame)
        poses = transforms.transform_from_pose(appearance.entities.poses(data))
        return replace(pinhole_view(camera.spec, poses, camera.T_entity_sensor), clip_m=SPLAT_CLIP_M)

    views = [view_at(frame) for frame in range(workloads.FRAMES)]

    def draw(frame: int) -> Layer:
        view = [views[frame % len(views)]]
        return splats.draw(view, [meshes.draw(view)[0].opaque])[0]

    return draw


@contextlib.contextmanager
def bare_process(workload: workloads.Workload) -> Iterator[Callable[[int], tuple[np.ndarray, np.ndarray]]]:
    """A worker with no protocol: a number goes down a pipe, and RGB and depth come by shared memory."""
    context = multiprocessing.get_context("spawn")
    (ours, theirs), memory = context.Pipe(), context.RawArray("B", _SAMPLE.itemsize)
    process = context.Process(target=_serve, args=(workload, theirs, memory), daemon=True)
    process.start()
    theirs.close()
    (sample,) = np.frombuffer(memory, _SAMPLE)

    def draw(frame: int) -> tuple[np.ndarray, np.ndarray]:
        ours.send_bytes(frame.to_bytes(4))
        if not ours.poll(_ANSWER_S_MAX):
            raise TimeoutError("The process that runs the bare kernels did not answer.")
        ours.recv_bytes()
        return sample["rgb"].copy(), sample["depth"].copy()

    with ours:
        yield draw
    process.join(10)


def _serve(workload: workloads.Workload, pipe: Connection, memory: Any) -> None:
    draw, (sample,) = bare_kernels(workload), np.frombuffer(memory, _SAMPLE)
    with contextlib.suppress(EOFError):
        while True:
            layer = draw(int.from_bytes(pipe.recv_bytes()))
            sample["rgb"][:], sample["depth"][:] = layer.rgb, layer.depth
            pipe.send_bytes(b"")
