"""`attach` takes objects shaped like robosuite's and dm_control's wrappers of a model and its data."""

import types

import pytest

import tickcam
from tests.support.sims import camera, load, pinhole, rig

WALLS = """<mujoco><worldbody><geom name="collision" type="box" size=".1 5 5" pos="{} 0 0"/>
<geom name="visual" type="box" size=".1 5 5" pos="5.1 0 0" group="1"/></worldbody></mujoco>"""
RIG = rig(eye=camera(body=None, pos=(0, 0, 0), intrinsics=pinhole(33, 25)))


class Robosuite(types.SimpleNamespace):
    __module__ = "robosuite.utils.binding_utils"


def as_robosuite(model, data):
    return Robosuite(_model=model), Robosuite(_data=data)


def as_dm_control(model, data):
    return types.SimpleNamespace(ptr=model), types.SimpleNamespace(ptr=data)


def ahead_m(samples):
    return samples["eye"].depth[12, 16]


@pytest.mark.parametrize(("wrap", "depths_m"), [(as_dm_control, (2, 3, 3)), (as_robosuite, (5, 5, 5))])
def test_wrappers_are_taken_and_robosuites_collision_geoms_are_left_out(pool, wrap, depths_m):
    with tickcam.attach(*wrap(*load(WALLS.format(2.1))), RIG, workers=pool) as sensors:
        first = sensors.reset()
        model, data = wrap(*load(WALLS.format(3.1)))
        rebuilt = sensors.reset(model=model, data=data)
        in_new_scene = sensors.reset(scene=tickcam.Scene())
        assert tuple(map(ahead_m, (first, rebuilt, in_new_scene))) == pytest.approx(depths_m)
        assert ahead_m(sensors.reset(scene=tickcam.Scene(groups=[0]))) == pytest.approx(3)
