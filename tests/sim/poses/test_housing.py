"""A lidar sees its own robot, and passes only through what encloses it."""

import mujoco
import numpy as np
import pytest
import trimesh

import tickcam
from tests.support.robots import at_home
from tests.support.sims import load, rig

WALLS = "".join(
    f'<geom type="box" size="{size}" pos="{pos}"/>'
    for size, pos in (
        (".1 6 2", "5.1 0 0"),
        (".1 6 2", "-5.1 0 0"),
        ("6 .1 2", "0 5.1 0"),
        ("6 .1 2", "0 -5.1 0"),
    )
)


def boxes(*corners):
    whole = trimesh.util.concatenate([trimesh.creation.box(bounds=each) for each in corners])
    vertices, faces = (" ".join(map(str, array.ravel())) for array in (whole.vertices, whole.faces))
    return f'<mesh name="part" vertex="{vertices}" face="{faces}"/>'


def ranges_behind_and_ahead(pool, geoms, mesh=""):
    model, data = load(
        f"""<mujoco><asset>{mesh}</asset>
        <worldbody>{WALLS}<body name="base"><freejoint/>{geoms}</body></worldbody></mujoco>""",
        np.zeros(6),
    )
    lidar = tickcam.Lidar(body="base", pos=(0.4, 0, 0.5), pattern=tickcam.LidarGrid(columns=4))
    with tickcam.attach(model, data, rig(top=lidar), workers=pool) as sensors:
        x = sensors.reset()["top"].points[:, 0]
    return -x.min(), x.max()


CHASSIS_AND_MAST = [(-0.6, -0.4, -0.15), (0.6, 0.4, 0.15)], [(-0.6, -0.4, 0.15), (-0.4, 0.4, 1.15)]


@pytest.mark.parametrize(
    ("geoms", "mesh", "behind_m"),
    [
        ('<geom type="box" size=".1 .4 .5" pos="-.5 0 .65"/>', "", 0.8),
        ('<geom type="mesh" mesh="part"/>', boxes(*CHASSIS_AND_MAST), 0.8),
        ('<geom size=".6" pos="-.1 0 .05"/>', "", 0.5 - np.sqrt(0.6**2 - 0.45**2)),
        ('<geom type="box" size=".6 .4 .7"/>', "", 5.4),
        ('<geom type="box" size=".6 .4 .5"/>', "", 5.4),
        ('<geom type="mesh" mesh="part"/>', boxes([(-1, -1, -1), (1, 1, 1)]), 5.4),
    ],
    ids=["mast", "mast in the chassis's mesh", "beside a ball", "in a box", "on a box", "in a mesh"],
)
def test_only_what_encloses_the_lidar_is_its_housing(pool, geoms, mesh, behind_m):
    assert ranges_behind_and_ahead(pool, geoms, mesh) == pytest.approx((behind_m, 4.6), abs=1e-4)


@pytest.mark.parametrize("robot", ["unitree_go2", "unitree_g1"])
def test_a_presets_lidar_sees_out_of_its_robot(pool, robot):
    model, data = at_home(robot)
    mujoco.mj_forward(model, data)
    with tickcam.attach(model, data, robot, workers=pool, truth=True) as sensors:
        scan = sensors.reset()["lidar"]
    assert np.sum(scan.truth.labels == 0) > 5000
