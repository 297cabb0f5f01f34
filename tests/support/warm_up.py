"""Compiles each family of kernels in a process of its own, so that parallel tests need not each do it."""

import multiprocessing
import sys
import tempfile
from pathlib import Path

import tickcam
from tests.support.cards import write_card
from tests.support.sims import camera, lidar, load, rig

WORLD = """
<mujoco>
  <asset>
    <mesh name="peak" vertex="0 0 0  1 0 0  0 1 0  0 0 1"/>
    <texture name="tiles" type="2d" builtin="checker" width="16" height="16"/>
    <material name="tiles" texture="tiles"/>
  </asset>
  <worldbody>
    <light directional="true" dir="1 0.3 -1"/>
    <geom type="plane" size="5 5 1" material="tiles"/>
    <geom type="mesh" mesh="peak" pos="3 0 0"/>
    <body name="cart" pos="0 0 1"><joint type="slide"/><geom size="0.05"/></body>
  </worldbody>
</mujoco>
"""


def capture(sensor, scene=None):
    with tickcam.attach(
        *load(WORLD), rig(only=sensor), scene=scene, workers=0, mesh="cpu", splat="cpu"
    ) as own:
        own.reset()


def meshes():
    lens = {"width": 32, "height": 24, "fx": 24, "fy": 24, "cx": 15.5, "cy": 11.5}
    capture(camera(intrinsics=tickcam.Intrinsics(**lens, model="equidistant", distortion=(0, 0, 0, 0))))


def splats():
    """A camera would compile the mesh kernels too."""
    from tickcam.conformance import check

    check(splat="cpu")


def rays():
    with tempfile.TemporaryDirectory() as folder:
        capture(lidar(), write_card(Path(folder) / "card.ply", (1, 1, 1)))


if __name__ == "__main__":
    families = [multiprocessing.get_context("spawn").Process(target=each) for each in (meshes, splats, rays)]
    for family in families:
        family.start()
    for family in families:
        family.join()
    sys.exit(any(family.exitcode for family in families))
