"""A sweep follows motion, however it is made, and never blends across a jump."""

import mujoco
import numpy as np
import pytest

import tickcam
from tests.support.sims import lidar, load, rig, run
from tests.support.worlds import data_path
from tickcam.runtime.source import HISTORY_INSTANTS_MAX
from tickcam.sim.model.entities import Entities
from tickcam.sim.poses.source import StateHistory


def wall_scan(pool, script, speed=0.0):
    """Return the time of each return from the wall in the last scan, and the cart's x that it implies."""
    model, data = load(qvel=(speed, 0))
    with tickcam.attach(model, data, rig(top=lidar()), workers=pool, truth=True) as sensors:
        script(model, data, sensors)
        scan = sensors.latest["top"]
    assert scan.stamp.tick == 50
    wall = scan.truth.objects == model.geom("wall").id
    return scan.time_s[wall], 4 - scan.points[wall, 0]


@pytest.mark.parametrize("start_x", [0.03, 2])
def test_a_reset_that_is_stepped_past_is_not_blended(pool, start_x):
    def script(model, data, sensors):
        data.qpos[0] = start_x
        sensors.reset()
        run(model, data, sensors, 20)
        mujoco.mj_resetData(model, data)
        run(model, data, sensors, 50, every=50)

    np.testing.assert_allclose(wall_scan(pool, script)[1], 0, atol=1e-4)


def test_an_arm_that_is_reset_and_stepped_past_is_not_blended():
    model, data = load(
        """<mujoco><option gravity="0 0 0"/><worldbody><body><body><joint/>
        <geom size=".1"/><body pos=".5 0 0"/></body></body></worldbody></mujoco>""",
        [0],
    )
    history = StateHistory(model, data, Entities(model), 50)
    data.qpos[0] = 0.3
    for tick in range(21):
        history.record(tick)
    mujoco.mj_resetData(model, data)
    history.record(50)
    assert {tuple(poses[-1, :3]) for _, poses in history.motion(50, 50, HISTORY_INSTANTS_MAX)} == {
        (0.5, 0, 0)
    }


@pytest.mark.parametrize("jumps", [{25: 0.03}, {49: 1}, {10: 1, 30: -0.5}, {24: 1, 25: 1}])
def test_a_moving_robot_stands_where_it_lands_until_its_last_jump(pool, jumps):
    def script(model, data, sensors):
        sensors.reset()
        for tick in range(1, 51):
            data.qpos[0] += jumps.get(tick, 0)
            run(model, data, sensors, 1)

    times_s, x = wall_scan(pool, script, speed=2.0)
    np.testing.assert_allclose(
        x, sum(jumps.values()) + 2 * np.maximum(times_s, max(jumps) * 0.002), atol=1e-4
    )


def test_a_jump_of_something_else_leaves_the_robots_motion_in_the_scan(pool):
    def script(model, data, sensors):
        run(model, data, sensors, 40)
        data.qpos[1] = 2
        run(model, data, sensors, 10)

    times_s, x = wall_scan(pool, script, speed=5.0)
    np.testing.assert_allclose(x, 5 * times_s, atol=1e-4)


@pytest.mark.parametrize("every", [1, 5])
def test_a_path_that_is_set_by_hand_is_motion(pool, every):
    def script(model, data, sensors):
        for tick in range(1, 51):
            data.qpos[0] = 5 * 0.002 * (tick // every * every)
            run(model, data, sensors, 1)

    times_s, x = wall_scan(pool, script)
    np.testing.assert_allclose(x, 5 * times_s, atol=1e-4 + 5 * 0.002 * (every - 1))


@pytest.mark.parametrize("robot", ["unitree_go2", "unitree_g1", "agility_cassie", "ufactory_xarm7"])
def test_a_robot_that_thrashes_about_never_seems_to_jump(robot):
    model = mujoco.MjModel.from_xml_path(str(data_path(f"robots/{robot}/scene.xml")))
    data = mujoco.MjData(model)
    rng = np.random.default_rng(0)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    sweep = round(0.1 / model.opt.timestep)
    histories = {every: StateHistory(model, data, Entities(model), sweep) for every in (1, 5, 10, 25, sweep)}
    for tick in range(10 * sweep + 1):
        for every, history in histories.items():
            if tick % every == 0:
                history.record(tick)
            if tick and tick % sweep == 0:
                moved = history.motion(tick, sweep, HISTORY_INSTANTS_MAX)
                recorded = history.before(tick, sweep)
                assert np.array_equal(moved[0][1], recorded[0][1]), (tick, every)
        if tick % (sweep // 5) == 0:
            data.ctrl = rng.uniform(*model.actuator_ctrlrange.T)
        mujoco.mj_step(model, data)
