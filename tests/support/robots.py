"""Real robots, each compiled once for all the tests of a process."""

import copy
import functools

import mujoco

from tests.support.worlds import data_path


@functools.cache
def _compiled(robot):
    return mujoco.MjModel.from_xml_path(str(data_path(f"robots/{robot}/scene.xml")))


def at_home(robot):
    """Return a model that the test may edit, and its data at the first keyframe."""
    model = copy.copy(_compiled(robot))
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    return model, data
