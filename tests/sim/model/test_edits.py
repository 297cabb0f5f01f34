"""The user's edits to a compiled model survive a change of its scene package."""

import mujoco
import numpy as np

from tickcam import ScenePackage
from tickcam.sim.model.edits import copy_edits_across_packages

ROBOT = """<mujoco><worldbody><geom name="post" size=".1"/>
<body name="cart"><joint type="slide"/><geom name="shell" size=".2"/></body></worldbody>
<keyframe><key name="home" qpos="0.5"/></keyframe></mujoco>"""


def robot_in_room(folder, walls, doors):
    """Walls lie on the world body, and so shift the ids of the robot's geoms. Doors lengthen the keyframe."""
    folder.mkdir()
    parts = '<geom size="1"/>' * walls + '<body><joint/><geom size="1"/></body>' * doors
    (folder / "room.xml").write_text(f"<mujoco><worldbody>{parts}</worldbody></mujoco>")
    spec = mujoco.MjSpec.from_string(ROBOT)
    ScenePackage.write(folder, collision="room.xml").add_to(spec)
    return spec


def edit(model):
    model.geom("post").friction[0] = 0.3
    model.geom("shell").rgba = (1, 0, 0, 1)
    model.body("cart").mass = 7
    model.key("home").qpos[0] = 0.25
    model.opt.timestep = 0.01
    model.vis.headlight.ambient = (0.5, 0.5, 0.5)
    return model


def test_the_robots_edits_carry_over_and_the_old_packages_do_not(tmp_path):
    old = robot_in_room(tmp_path / "old", walls=1, doors=2)
    new = robot_in_room(tmp_path / "new", walls=3, doors=1)
    edited = edit(old.compile())
    edited.geom_rgba[edited.geom_size[:, 0] == 1] = 0
    target = new.compile()
    copy_edits_across_packages(old.compile(), edited, target, mujoco.MjModel.from_xml_string(ROBOT))

    expected = edit(new.compile())
    assert edited.geom("shell").id != target.geom("shell").id
    for field in ("geom_friction", "geom_rgba", "body_mass", "key_qpos"):
        np.testing.assert_array_equal(getattr(target, field), getattr(expected, field), err_msg=field)
    assert target.opt.timestep == 0.01
    assert target.vis.headlight.ambient.tolist() == [0.5, 0.5, 0.5]
