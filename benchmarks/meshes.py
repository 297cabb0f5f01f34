"""RGB and depth of the Go2 through `capture()` and a worker process, against `mujoco.Renderer`."""

from collections.abc import Iterator

import mujoco
import numpy as np

import tickcam
from benchmarks import workloads
from benchmarks.measure import Row, faster, race


def rows() -> Iterator[Row]:
    model, data = workloads.with_eye(workloads.GO2)
    with (
        tickcam.attach(model, data, workloads.EYE_RIG, mesh="cpu") as sensors,
        mujoco.Renderer(model, 480, 640) as renderer,
    ):
        # We draw no mirror image in the floor, so the peer is spared that too.
        for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            renderer.scene.flags[flag] = False

        def ours(frame: int) -> np.ndarray:
            workloads.GO2.aim(data, frame)
            return sensors.capture()["eye"].rgb

        def theirs(frame: int) -> np.ndarray:
            workloads.GO2.aim(data, frame)
            mujoco.mj_forward(model, data)
            renderer.update_scene(data, "eye")
            renderer.enable_depth_rendering()
            renderer.render()
            renderer.disable_depth_rendering()
            return renderer.render()

        alike = workloads.agreement(ours(0), theirs(0), 28)
        ours_s, theirs_s = race(ours, theirs)
    yield faster("Meshes: Go2", ours_s, f"`mujoco.Renderer` without shadows, {alike}", theirs_s, 4)
