import mujoco
import numpy as np
import pytest

from tickcam.geometry import transforms
from tickcam.sim.batch.fields import MODEL_FIELDS, RowValues, model_field
from tickcam.sim.batch.trackers import Trackers
from tickcam.sim.model.entities import Entities

WORLD = """
<mujoco><worldbody>
  <body name="empty" pos="1 2 3" mocap="true">{parts}</body>
  <body name="cart" pos="0 0 1">
    <freejoint/><geom size=".1" pos=".1 .2 0"/>{parts}
    <body name="arm" pos=".3 0 0"><joint type="ball"/><geom size=".2" pos="0 .3 .1"/>{parts}</body>
  </body>
  <body name="other" pos="2 0 0"><freejoint/><geom size=".3"/></body>
</worldbody></mujoco>
"""
PARTS = """<light pos=".1 .2 .3" dir="1 -2 -1" mode="{mode}" {target}/>
<camera pos=".3 -.2 .1" euler="10 20 30" mode="{mode}" {target}/>"""


@pytest.mark.parametrize("target", ["", 'target="cart"', 'target="empty"', 'target="world"'])
@pytest.mark.parametrize("mode", ["track", "trackcom", "targetbody", "targetbodycom"])
def test_trackers_are_where_mujoco_puts_them(mode, target):
    model = mujoco.MjModel.from_xml_string(WORLD.format(parts=PARTS.format(mode=mode, target=target)))
    data = mujoco.MjData(model)
    random = np.random.default_rng(0)
    expected = []
    for _ in range(5):
        data.qpos = random.normal(size=model.nq)
        expected.append(Entities(model).poses(data))
    bodies, trackers = np.split(np.array(expected), [model.nbody], axis=1)
    values = RowValues({name: model_field(model, name) for name in MODEL_FIELDS}, {}, len(bodies))
    found = Trackers(model).poses(bodies, values)
    np.testing.assert_allclose(*map(transforms.transform_from_pose, (found, trackers)), atol=1e-12)
