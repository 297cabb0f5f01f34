"""Scenes for the GPU's benchmarks: a room of Gaussians, and stand-ins for the Go2 and the kitchen."""

from pathlib import Path

import numpy as np

from benchmarks import workloads

KITCHEN_GAUSSIANS = 214_000
_HALF_ROOM_M = (4.0, 3.0, 1.5)

_LEG = """
      <body pos="{x} {y} 0">
        <joint axis="1 0 0"/><joint axis="0 1 0"/>
        <geom type="capsule" fromto="0 0 0 -0.1 0 -0.13" size="0.025"/>
        <body pos="-0.1 0 -0.13">
          <joint axis="0 1 0"/>
          <geom type="capsule" fromto="0 0 0 0.1 0 -0.13" size="0.015"/>
        </body>
      </body>"""
_QUADRUPED = """
<mujoco>
  <default><geom material="shell" contype="0" conaffinity="0"/></default>
  <asset><material name="shell" rgba="0.7 0.7 0.75 1"/></asset>
  <worldbody>
    <light pos="0 0 1.5" dir="0 0 -1" directional="true"/>
    <body name="base" pos="0 0 0.28">
      <freejoint/>
      <geom type="box" size="0.26 0.09 0.05"/>{legs}
    </body>
  </worldbody>
  <keyframe><key/></keyframe>
</mujoco>"""


def write_room(
    path: Path, count: int, *, floating: float = 0.2, half_m: tuple = _HALF_ROOM_M, center: tuple = (0, 0, 0)
) -> None:
    """Write a PLY of degree 3: Gaussians lie on the six sides of a room, but for a share that float in it."""
    rng = np.random.default_rng(0)
    means = rng.uniform(-1, 1, (count, 3))
    on_side = np.flatnonzero(rng.random(count) < 1 - floating)
    means[on_side, rng.integers(0, 3, len(on_side))] = rng.choice((-1, 1), len(on_side))
    spacing_m = np.sqrt(180 / count)  # The sides have 180 square metres.
    groups = {
        "f_dc": np.sin(5 * means) + rng.normal(0, 0.3, (count, 3)),
        "f_rest": 0.05 * rng.standard_normal((count, 45), np.float32),
        "scale": np.log(0.6 * spacing_m) + rng.normal(0, 0.6, (count, 3)),
        "rot": rng.normal(size=(count, 4)),
    }
    names = ["x", "y", "z", "opacity"]
    names += [f"{prefix}_{n}" for prefix, group in groups.items() for n in range(group.shape[1])]
    opacities = rng.normal(0.5, 2, (count, 1))
    table = np.hstack([means * half_m + center, opacities, *groups.values()], dtype="<f4")
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {count}"]
    header += [*(f"property float {name}" for name in names), "end_header\n"]
    path.write_bytes("\n".join(header).encode() + table.tobytes())


def write_stand_ins(folder: Path, gaussians: int = KITCHEN_GAUSSIANS) -> None:
    """Fill a folder that TICKCAM_DATA can name, with a quadruped of primitives and an empty room."""
    robot = folder / workloads.GO2.path
    kitchen = folder / workloads.WATCHED.path  # A splat's format is known by its content, not its name.
    for path in (robot, kitchen):
        path.parent.mkdir(parents=True)
    legs = "".join(_LEG.format(x=x, y=y) for x in (-0.19, 0.19) for y in (-0.12, 0.12))
    robot.write_text(_QUADRUPED.format(legs=legs))
    length, width, height = _HALF_ROOM_M
    # The kitchen has +y up.
    write_room(kitchen, gaussians, floating=0, half_m=(length, height, width), center=(0, height, 0))
