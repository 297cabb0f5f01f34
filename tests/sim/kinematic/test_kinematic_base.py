import math

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import tickcam
from tests.support import sims
from tests.support.worlds import data_path
from tickcam.sim.kinematic.inbox import CommandInbox

IMU_HZ = 500
WHEEL = '<joint axis="0 1 0"/><geom type="cylinder" size=".15 .18" zaxis="0 1 0" mass="1"/>'
CART = f"""
<body name="base" pos="0 0 .5"><freejoint/>
  <geom name="hull" type="box" size=".3 .2 .05" mass="10"/>
  <body pos=".2 0 -.05">{WHEEL}</body>
  <body pos="-.2 0 -.05">{WHEEL}</body>
  <body pos="0 0 .1"><joint name="pan" damping=".1"/><geom type="box" size=".05 .02 .02" mass=".1"/></body>
</body>"""
CART_HEIGHT_M = 0.2
CART_NOSE_M = 0.35
FLOOR = '<geom type="plane" size="1 1 1"/>'
ROBOTS = {"unitree_go2": "base", "unitree_g1": "pelvis", "agility_cassie": "cassie-pelvis"}


def load(model, body="base", imu_hz=5, **options):
    rig = sims.rig(imu=tickcam.Imu(body=body, pos=(0.1, 0.05, 0), rate_hz=imu_hz))
    session = tickcam.SimSession.load(model, rig, base="kinematic", workers=0, **options)
    session.reset(seed=0)
    return session


def cart_among(geoms=FLOOR, **options):
    actuator = '<actuator><position joint="pan" kp="2"/></actuator>'
    xml = f"<mujoco><worldbody>{CART}{geoms}</worldbody>{actuator}</mujoco>"
    return load(mujoco.MjSpec.from_string(xml), **options)


def robot_among(robot, geoms):
    spec = mujoco.MjSpec.from_file(str(data_path(f"robots/{robot}/scene.xml")))
    scenery = mujoco.MjSpec.from_string(f"<mujoco><worldbody>{geoms}</worldbody></mujoco>")
    spec.attach(scenery, frame=spec.worldbody.add_frame(), prefix="scenery/")
    return load(spec, ROBOTS[robot])


def block(x_from, x_to, top_m, bottom_m=-1.0, y_m=0.0, half_width_m=3.0):
    pos = f"{(x_from + x_to) / 2} {y_m} {(top_m + bottom_m) / 2}"
    size = f"{(x_to - x_from) / 2} {half_width_m} {(top_m - bottom_m) / 2}"
    return f'<geom type="box" pos="{pos}" size="{size}" rgba="0 0 0 0" conaffinity="15"/>'


def ramp(degrees, x_from=1.0):
    """A plane that rises from the floor along x."""
    return f'<geom type="plane" size="0 0 1" pos="{x_from} 0 0" euler="0 {-degrees} 0"/>'


def run(session, seconds, **command):
    session.drive(**command)
    session.step(steps=round(seconds / session.model.opt.timestep))
    return session.data.qpos[:3].copy()


def rotation_of(session):
    return Rotation.from_quat(session.data.qpos[3:7], scalar_first=True)


def test_it_drives_a_circle_of_the_commanded_radius():
    with cart_among() as session:
        assert session.data.qpos[2] == pytest.approx(CART_HEIGHT_M)
        run(session, 0.5, vx=0.6, vy=0.2, wz=0.8)
        points = np.array([run(session, 0.4, vx=0.6, vy=0.2, wz=0.8) for _ in range(20)])
        ahead = rotation_of(session).inv().apply(session.data.qvel[:3])
        np.testing.assert_allclose([*ahead, *session.data.qvel[3:6]], (0.6, 0.2, 0, 0, 0, 0.8), atol=1e-3)
    center = np.linalg.lstsq(np.c_[2 * points[:, :2], np.ones(20)], (points[:, :2] ** 2).sum(1), rcond=None)[
        0
    ]
    np.testing.assert_allclose(
        np.hypot(*(points[:, :2] - center[:2]).T), math.hypot(0.6, 0.2) / 0.8, atol=1e-3
    )
    np.testing.assert_allclose(points[:, 2], CART_HEIGHT_M, atol=1e-5)


@pytest.mark.parametrize("robot", ROBOTS)
def test_a_real_robot_follows_with_its_legs_still(robot):
    with robot_among(robot, "") as session:
        start = session.data.qpos.copy()
        moved = run(session, 1, vx=0.5) - start[:3]
        np.testing.assert_allclose(moved, (0.4875, 0, 0), atol=0.002)  # It takes 50 ms to get up to speed.
        np.testing.assert_allclose(session.data.qpos[3:19], start[3:19], atol=1e-4)
        stopped = run(session, 0.1)
        np.testing.assert_allclose(run(session, 1), stopped, atol=1e-5)


def test_the_imu_integrates_to_the_path_over_a_step_and_a_ramp():
    with cart_among(FLOOR + block(0.6, 9, 0.08) + ramp(12, 1.2), imu_hz=IMU_HZ) as session:
        lever = np.array([0.1, 0.05, 0])
        position = session.data.qpos[:3] + lever
        velocity = np.zeros(3)
        rotation = Rotation.identity()
        for command in [{"vx": 0.9, "wz": 0.1}, {"vx": 0.7, "vy": -0.2, "wz": -0.3}, {}]:
            session.drive(**command)
            for _, reading in session.step_samples(steps=750):
                turned = rotation * Rotation.from_rotvec(reading.angular_velocity / IMU_HZ)
                velocity += (turned.apply(reading.linear_acceleration) - (0, 0, 9.81)) / IMU_HZ
                position += velocity / IMU_HZ
                rotation = turned
        assert session.data.qpos[2] > CART_HEIGHT_M + 0.2
        assert (rotation.inv() * rotation_of(session)).magnitude() < 1e-6
        np.testing.assert_allclose(position, session.data.qpos[:3] + rotation.apply(lever), atol=0.005)


@pytest.mark.parametrize("speed", [0.1, 1, 6])
def test_it_stops_short_of_a_wall_and_can_leave(speed):
    wall_m = 0.5 + speed
    with cart_among(FLOOR + block(wall_m, wall_m + 0.01, 1)) as session:
        assert run(session, 4, vx=speed)[0] + CART_NOSE_M == pytest.approx(wall_m - 0.01, abs=0.003)
        assert run(session, 0.5, vx=-0.5)[0] + CART_NOSE_M < wall_m - 0.2


@pytest.mark.parametrize(("heading_deg", "slides"), [(20, False), (70, True)])
def test_it_slides_along_a_wall_that_it_grazes(heading_deg, slides):
    with cart_among(FLOOR + block(1, 2, 1, half_width_m=20)) as session:
        half = math.radians(heading_deg) / 2
        session.respawn((0, 0, 1), (math.cos(half), 0, 0, math.sin(half)))
        before = run(session, 3, vx=1)
        assert (run(session, 1, vx=1)[1] - before[1] > 0.3) == slides
        assert rotation_of(session).magnitude() == pytest.approx(2 * half, abs=1e-5)


def test_random_commands_never_take_it_into_furniture():
    rng = np.random.default_rng(0)
    walls = [block(1.5, 1.6, 1), block(-1.6, -1.5, 1)]
    walls += [block(-2, 2, 1, y_m=y, half_width_m=0.05) for y in (-1.5, 1.5)]
    posts = ['<geom type="cylinder" size=".01 .5" pos=".8 .3 .5"/>', '<geom size=".25" pos="-.7 -.7 .3"/>']
    shelf = block(-1.5, -0.6, 0.3, bottom_m=0.28, y_m=1, half_width_m=0.4)
    with cart_among("".join([FLOOR, *walls, *posts, shelf])) as session:
        model, data = session.model, session.data
        hull = model.geom("hull").id
        corners = np.array([(x, y, 0) for x in (-0.3, 0.3) for y in (-0.2, 0.2)])
        from_walls_m = []
        for _ in range(25):
            vx, vy, wz = rng.uniform(-2, 2, 3)
            for _ in range(20):
                run(session, 0.04, vx=vx, vy=vy, wz=wz)
                assert hull not in data.contact.geom
                reach_m = np.abs(data.qpos[:3] + rotation_of(session).apply(corners)).max(axis=0)
                from_walls_m.append(min(1.5 - reach_m[0], 1.45 - reach_m[1]))
    assert 0 < min(from_walls_m) < 0.015


@pytest.mark.parametrize(("height_m", "is_taken"), [(0.09, True), (0.12, False)])
@pytest.mark.parametrize("direction", [1, -1])
def test_it_takes_a_step_of_up_to_two_thirds_of_its_axles_height(height_m, is_taken, direction):
    with cart_among(block(-3, 1, 0) + block(1, 5, direction * height_m)) as session:
        x, _, z = run(session, 3, vx=0.7)
    assert (x > 2, z) == (is_taken, pytest.approx(CART_HEIGHT_M + is_taken * direction * height_m, abs=1e-3))


@pytest.mark.parametrize("speed", [0.3, 3])
def test_it_stops_at_the_edge_of_a_drop(speed):
    with cart_among(block(-1, 1 + speed / 2, 0)) as session:
        x, _, z = run(session, 4, vx=speed)
        assert x + CART_NOSE_M == pytest.approx(1 + speed / 2, abs=0.05)
        assert z == pytest.approx(CART_HEIGHT_M, abs=1e-4)


def test_it_lies_on_a_ramp_and_keeps_its_speed_along_it():
    with cart_among(FLOOR + ramp(25)) as session:
        x, _, z = run(session, 4, vx=0.7)
        slope = math.radians(25)
        assert z == pytest.approx((x - 1) * math.tan(slope) + CART_HEIGHT_M / math.cos(slope), abs=1e-3)
        np.testing.assert_allclose(rotation_of(session).as_rotvec(), (0, -slope, 0), atol=1e-3)
        assert np.linalg.norm(session.data.qvel[:3]) == pytest.approx(0.7, abs=1e-3)


def test_it_does_not_climb_a_steep_slope():
    with cart_among(FLOOR + ramp(45)) as session:
        assert run(session, 4, vx=0.7)[2] < CART_HEIGHT_M + 0.02


def test_it_keeps_to_a_height_field():
    spec = mujoco.MjSpec.from_string(f"<mujoco><worldbody>{CART}</worldbody></mujoco>")
    rises = np.tile(np.clip(np.linspace(-3, 3, 25), 0, 1), 2).tolist()
    spec.add_hfield(name="hill", nrow=2, ncol=25, size=(3, 3, 0.3, 1), userdata=rises)
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_HFIELD, hfieldname="hill", pos=(1, 0, 0))
    with load(spec) as session:
        assert run(session, 4, vx=0.8)[2] == pytest.approx(CART_HEIGHT_M + 0.3, abs=1e-3)


@pytest.mark.parametrize("robot", ["unitree_go2", "unitree_g1"])
def test_a_legged_robot_climbs_stairs_and_comes_down(robot):
    stairs = "".join(block(1 + 0.28 * n, 4, 0.17 * (n + 1)) for n in range(5))
    with robot_among(robot, stairs) as session:
        start = session.data.qpos[:3].copy()
        top = run(session, 7, vx=0.5)
        assert top[0] > 3
        assert top[2] - start[2] == pytest.approx(5 * 0.17, abs=1e-3)
        bottom = run(session, 7, vx=-0.5)
        assert bottom[0] < 0.5
        assert bottom[2] == pytest.approx(start[2], abs=1e-3)


@pytest.mark.parametrize(("mass_kg", "is_pushed"), [(1, True), (100, False)])
def test_it_pushes_only_what_is_lighter_than_itself(mass_kg, is_pushed):
    crate = f'<body pos="1 0 .2"><freejoint/><geom type="box" size=".2 .2 .2" mass="{mass_kg}"/></body>'
    with cart_among(FLOOR + crate) as session:
        assert (run(session, 3, vx=0.5)[0] > 1.4) == is_pushed
        assert (session.data.qpos[-7] > 1.5) == is_pushed


def test_a_joint_that_does_not_bear_it_follows_its_actuator():
    with cart_among() as session:
        session.drive(vx=0.3)
        session.step(ctrl=[1], steps=500)
        assert session.data.joint("pan").qpos == pytest.approx(1, abs=1e-3)


def test_an_added_obstacle_stops_it_until_the_next_reset():
    with cart_among() as session:
        run(session, 0.5, vx=1)
        session.add_obstacle(tickcam.Obstacle(name="door", pos=(2, 0, 0.5), size=(0.1, 1, 0.5)))
        session.step(steps=1500)
        assert session.data.qpos[0] + CART_NOSE_M == pytest.approx(1.89, abs=0.003)
        session.reset()
        session.step(steps=100)
        assert session.data.qpos[0] == pytest.approx(0, abs=1e-6)
        assert run(session, 3, vx=1)[0] > 2.9


def test_a_snapshot_repeats_to_the_bit_with_its_command():
    with cart_among(FLOOR + block(0.6, 9, 0.08)) as session:
        session.drive(vx=0.8, wz=0.2)
        session.step(steps=123)
        snapshot = session.snapshot()
        session.step(steps=400)
        expected = session.data.qpos.copy()
        run(session, 0.1, vy=1)
        session.restore(snapshot)
        session.step(steps=400)
        np.testing.assert_array_equal(session.data.qpos, expected)


@pytest.mark.parametrize(
    "bad", [{"vx": math.nan}, {"wz": math.inf}, {"vy": 1e6}, {"wz": -11}, {"vx": "fast"}]
)
def test_a_bad_command_is_refused_and_stops_it(bad):
    with cart_among() as session:
        run(session, 0.2, vx=1)
        with pytest.raises(tickcam.TickcamError, match="velocity command"):
            session.drive(**bad)
        session.step(steps=100)
        np.testing.assert_allclose(session.data.qvel[:6], 0, atol=1e-5)


def test_the_users_own_model_is_not_edited():
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{CART}{FLOOR}</worldbody></mujoco>")
    with load(model):
        assert not model.dof_armature.any()


def test_what_cannot_be_driven_says_why():
    with pytest.raises(tickcam.TickcamError, match="needs ground"):
        cart_among("")
    fixed = f"<mujoco><worldbody>{CART.replace('<freejoint/>', '')}</worldbody></mujoco>"
    with pytest.raises(tickcam.TickcamError, match="body 'base' has none"):
        load(mujoco.MjSpec.from_string(fixed))
    rig = sims.rig(imu=tickcam.Imu(body="base"))
    with pytest.raises(tickcam.TickcamError, match="kinematic"):
        tickcam.SimSession.load(mujoco.MjSpec.from_string(fixed), rig, base="kinematik")
    session = tickcam.SimSession.load(mujoco.MjSpec.from_string(fixed), rig, workers=0)
    with session, pytest.raises(tickcam.TickcamError, match="needs a kinematic base"):
        session.drive(vx=1)


class Remote(tickcam.Observer):
    def __init__(self):
        self.commands = CommandInbox("a remote")

    def on_event(self, event):
        pass


def test_the_newest_command_wins_and_its_expiry_stops_the_robot():
    remote = Remote()
    other = CommandInbox("another")
    with cart_among(sinks=[remote]) as session:
        session.follow(other)
        session.drive(vy=1)
        other.put(-1, 0, 0)
        remote.commands.put(1, 0, 0)
        assert session.command == (1, 0, 0)
        session.step(steps=1000)
        np.testing.assert_allclose(session.data.qpos[:2], (0.5, 0), atol=1e-3)
        assert (remote.commands.faults, other.faults) == ({"expired": 1}, {})
        other.put(-1, 0, 0)
        assert run(session, 1, vx=1)[0] == pytest.approx(1.45, abs=0.002)
        other.put(-1, 0, 0)
        session.reset()
        assert session.command == (0, 0, 0)


def test_a_dynamic_base_has_the_command_for_its_policy():
    remote = Remote()
    spec = mujoco.MjSpec.from_string(f"<mujoco><worldbody>{CART}{FLOOR}</worldbody></mujoco>")
    rig = sims.rig(imu=tickcam.Imu(body="base"))
    with tickcam.SimSession.load(spec, rig, workers=0, sinks=[remote]) as session:
        remote.commands.put(1, 0, 0.5)
        session.step(steps=249)
        assert session.command == (1, 0, 0.5)
        session.step()
        assert session.command == (0, 0, 0)


COARSE = '<option timestep="0.01" integrator="implicitfast"/>'


def coarse(bodies, rest=""):
    """A step for each control period keeps these tests short."""
    return load(mujoco.MjSpec.from_string(f"<mujoco>{COARSE}<worldbody>{bodies}</worldbody>{rest}</mujoco>"))


@pytest.mark.parametrize(("width_m", "is_crossed"), [(0.03, True), (0.2, False)])
def test_it_crosses_a_crack_in_the_floor_but_not_a_trench(width_m, is_crossed):
    with coarse(CART + block(-1, 0.5, 0) + block(0.5 + width_m, 3, 0.02)) as session:
        assert (run(session, 2, vx=0.6)[0] > 1.1) == is_crossed


def test_it_stops_at_a_cliff_in_a_height_field():
    rises = " ".join(["0"] * 41 + ["1"] * 20)
    field = f'<hfield name="hill" nrow="2" ncol="61" size="3 3 1 1" elevation="{rises} {rises}"/>'
    with coarse(CART + '<geom type="hfield" hfield="hill"/>', f"<asset>{field}</asset>") as session:
        assert run(session, 2, vx=1)[0] + CART_NOSE_M == pytest.approx(1, abs=0.05)


def test_an_upright_robot_takes_stairs_at_an_angle():
    tower = '<body name="base" pos="0 0 .6"><freejoint/><geom type="box" size=".25 .25 .6"/></body>'
    stairs = "".join(block(0.5 + 0.28 * n, 4, 0.17 * (n + 1)) for n in range(4))
    with coarse(tower + FLOOR + stairs) as session:
        session.respawn((0, 0, 1), (math.cos(0.3), 0, 0, math.sin(0.3)))
        assert run(session, 3.5, vx=0.7)[2] == pytest.approx(0.6 + 4 * 0.17, abs=1e-3)


DOOR = '<geom name="door" type="box" size=".02 .5 .4" mass="1"/>'


def test_a_door_on_a_mocap_body_stops_it_while_it_is_shut():
    with coarse(CART + FLOOR + f'<body mocap="true" pos="1 0 .5">{DOOR}</body>') as session:
        assert run(session, 1, vx=1)[0] + CART_NOSE_M == pytest.approx(0.97, abs=0.003)
        session.data.mocap_pos[0, 0] -= 0.05  # Into the robot, which may then only back away.
        assert run(session, 0.3, vx=1)[0] + CART_NOSE_M == pytest.approx(0.97, abs=0.003)
        assert run(session, 0.3, vx=-1)[0] + CART_NOSE_M < 0.8
        session.data.mocap_pos[0, 1] = 2
        assert run(session, 1, vx=1)[0] > 1.1


def test_a_light_sliding_door_stops_it_until_it_no_longer_collides():
    door = f'<body pos="1 0 .5"><joint type="slide" axis="0 1 0"/>{DOOR}</body>'
    with coarse(CART + FLOOR + door) as session:
        assert run(session, 1, vx=1)[0] + CART_NOSE_M == pytest.approx(0.97, abs=0.003)
        geom = session.model.geom("door")
        geom.contype = geom.conaffinity = 0
        assert run(session, 1, vx=1)[0] > 1.5


def test_an_arm_with_torque_motors_is_held_until_it_is_given_a_torque():
    arm = '<joint name="lift" axis="0 1 0"/><geom size=".02" type="capsule" fromto="0 0 0 .2 0 0"/>'
    cart = CART.removesuffix("</body>") + f'<body pos="0 0 .4">{arm}</body></body>'
    xml = f'<mujoco><worldbody>{cart}{FLOOR}</worldbody><actuator><motor joint="lift"/></actuator></mujoco>'
    with load(mujoco.MjSpec.from_string(xml)) as session:
        run(session, 0.5, vx=1)
        assert session.data.joint("lift").qpos == pytest.approx(0, abs=0.02)
        session.step(ctrl=[-1], steps=50)
        assert session.data.joint("lift").qpos < -0.5


def test_a_urdf_robot_has_no_actuators_and_keeps_its_posture(tmp_path):
    def link(name, origin, shape):
        inertia = '<inertia ixx=".1" iyy=".1" izz=".1" ixy="0" ixz="0" iyz="0"/>'
        return (
            f'<link name="{name}"><inertial><origin xyz="{origin}"/><mass value="2"/>{inertia}</inertial>'
            f'<collision><origin xyz="{origin}"/><geometry>{shape}</geometry></collision></link>'
        )

    (tmp_path / "robot.urdf").write_text(
        '<robot name="robot"><link name="world"/>'
        + link("base", "0 0 0", '<box size=".4 .3 .2"/>')
        + link("head", ".1 0 0", '<sphere radius=".05"/>')
        + '<joint name="free" type="floating"><parent link="world"/><child link="base"/></joint>'
        '<joint name="neck" type="continuous"><parent link="base"/><child link="head"/>'
        '<origin xyz="0 0 .3"/><axis xyz="0 1 0"/></joint></robot>'
    )
    for name, floor_m in {"low": -0.5, "high": 0.05}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "floor.xml").write_text(
            f"<mujoco><worldbody>{block(-2, 2, floor_m)}</worldbody></mujoco>"
        )
        tickcam.ScenePackage.write(tmp_path / name, collision=tmp_path / name / "floor.xml")
    with load(tmp_path / "robot.urdf", scene=tmp_path / "low") as session:
        np.testing.assert_allclose(run(session, 0.5, vx=1), (0.45, 0, -0.4), atol=0.002)
        session.reset(scene=tmp_path / "high")
        np.testing.assert_allclose(run(session, 0.5, vx=1), (0.45, 0, 0.15), atol=0.002)
        assert session.data.joint("neck").qpos == pytest.approx(0, abs=1e-5)
