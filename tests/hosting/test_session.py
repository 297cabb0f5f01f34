import mujoco
import numpy as np
import pytest

import tickcam
from tests.support import sims
from tests.support.cards import write_card
from tests.support.sims import fingerprint
from tests.support.worlds import data_path

CRATE = tickcam.Obstacle(name="crate", pos=(2, 0, 1), size=(0.25, 0.5, 0.5))


@pytest.fixture
def session(puck):
    with tickcam.SimSession.load(puck[1], puck[0], workers=0) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def stepped(puck):
    with tickcam.SimSession.load(puck[1], puck[0], workers=0) as loaded:
        loaded.step([1, 0], steps=3)
        yield loaded


def ahead_m(samples):
    return samples["eye"].depth[12, 16]


def pixels(samples):
    return {name: fingerprint(sample)[1] for name, sample in samples.items()}


def test_a_step_pushes_the_robot_and_returns_each_newest_sample(session):
    assert ahead_m(session.reset(seed=0)) == pytest.approx(3.9, abs=1e-5)
    samples = session.step([4, 0], steps=110)
    assert {name: each.stamp.tick for name, each in samples.items()} == {"eye": 100, "top": 100, "imu": 110}
    # Semi-implicit Euler at 2 m/s^2.
    assert ahead_m(samples) == pytest.approx(3.9 - 2 * 0.002**2 * 100 * 101 / 2, abs=1e-5)
    truth = session.truth()
    assert (truth.tick, truth.time_ns) == (110, 220_000_000)
    assert truth.T_world_body["puck"][0, 3] == pytest.approx(2 * 0.002**2 * 110 * 111 / 2)


def test_a_seed_repeats_a_run_whatever_came_before(session):
    def run(seed):
        return pixels(session.reset(seed)), pixels(session.step([1, 2], steps=60))

    first = run(3)
    session.add_obstacle(CRATE)
    session.step([-9, 0], steps=7)
    assert run(3) == first != run(4)


def test_a_restore_starts_an_episode_that_goes_on_as_the_first_did():
    rig = tickcam.Rig(imus={"imu": tickcam.Imu(body="base", rate_hz=50)})
    with tickcam.SimSession.load(data_path("robots/unitree_go2/scene.xml"), rig, workers=0) as session:
        session.reset(seed=0)
        session.add_obstacle(tickcam.Obstacle(name="step", pos=(0, 0, 0), size=(1, 1, 0.005)))
        session.step(np.linspace(-3, 3, 12), steps=40)
        snapshot = session.snapshot()
        session.step(steps=200)
        wanted = session.data.qpos.copy()
        assert ("RR_calf", "step") in session.truth().contacts
        session.reset()
        stamp = session.restore(snapshot)["imu"].stamp
        assert (stamp.episode, stamp.tick, stamp.time_ns) == (2, 0, 0)
        session.step(steps=200)
        assert np.array_equal(session.data.qpos, wanted)


def test_an_obstacle_is_in_the_next_frame_and_scan_and_stops_the_robot(session):
    session.reset()
    session.model.opt.gravity = 0
    session.data.qvel[6] = 5
    session.step(steps=49)
    qpos = session.data.qpos.copy()
    session.add_obstacle(CRATE)
    assert np.array_equal(session.data.qpos, qpos) and not session.model.opt.gravity.any()
    samples = session.step(steps=11)
    assert samples["eye"].stamp.episode == 0 and ahead_m(samples) == pytest.approx(1.75 - 0.6 - 0.1, abs=1e-5)
    scan = samples["top"]
    x_world = scan.points[:, 0] + 5 * scan.time_s
    assert scan.stamp.tick == 50 and (np.abs(x_world - 1.75) < 1e-3).sum() > 500
    session.step(steps=200)
    assert session.data.qpos[7] < 1.75
    assert ahead_m(session.reset()) == pytest.approx(3.9, abs=1e-5)


def test_a_respawn_moves_the_robot_alone(session):
    session.reset()
    session.add_obstacle(CRATE)
    session.step([5, 5], steps=50)
    ball = session.data.qpos[:7].copy()
    samples = session.respawn((3, 0, 1), (0, 0, 0, 2))
    assert samples["eye"].stamp.episode == 1 and ahead_m(samples) == pytest.approx(0.65, abs=1e-5)
    assert np.array_equal(session.data.qpos[:7], ball) and session.data.qvel[2] < 0
    assert not session.data.qvel[6:].any() and not session.data.ctrl.any()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda s: s.step([1]), "ctrl must be 2 numbers"),
        (lambda s: s.step([1, np.nan]), "entry 1"),
        (lambda s: s.step(steps=-1), "steps"),
        (lambda s: s.reset(-1), "seed"),
        (lambda s: s.reset(qpos="up"), "qpos must be 14"),
        (lambda s: s.restore({}), "snapshot"),
        (lambda s: s.respawn((0, 0, 0), (0, 0, 0, 0)), "zeros"),
        (lambda s: s.add_obstacle("crate"), "Obstacle"),
        (lambda s: s.add_obstacle(tickcam.Obstacle(name="puck", pos=(0, 0, 0), size=(1, 1, 1))), "already"),
        (lambda s: tickcam.Obstacle(name="a", pos=(0, 0, 0), size=(1,)), "three half-lengths"),
        (lambda s: tickcam.Obstacle(name="a", pos=(0, 0, 0), size=(1,), shape="cone"), "'sphere'"),
    ],
)
def test_a_bad_call_says_why_and_changes_nothing(stepped, call, cause):
    before = stepped.snapshot().state
    with pytest.raises(tickcam.TickcamError, match=cause):
        call(stepped)
    assert np.array_equal(stepped.snapshot().state, before) and stepped.truth().tick == 3


def test_a_spec_stays_the_users_and_a_compiled_model_takes_no_obstacle(puck):
    spec = mujoco.MjSpec.from_file(str(puck[1]))
    with tickcam.SimSession.load(spec, puck[0], workers=0) as session:
        session.add_obstacle(CRATE)
        assert spec.body("crate") is None and session.model.body("crate")
    with pytest.raises(tickcam.TickcamError, match="closed"):
        session.step()
    with (
        tickcam.SimSession.load(spec.compile(), puck[0], workers=0) as session,
        pytest.raises(tickcam.TickcamError, match="compiled model"),
    ):
        session.add_obstacle(CRATE)


def test_a_reset_takes_a_rig_and_a_scene_and_keeps_them(session, tmp_path):
    card = tickcam.Splat(write_card(tmp_path / "card.ply", (1, 0, 0)), pos=(1.1, 0, 1))
    lens = sims.pinhole(33, 25)
    samples = session.reset(
        rig=sims.rig(eye=sims.camera(body=None, pos=(0.5, 0, 1), intrinsics=lens)), scene=card
    )
    assert list(samples) == ["eye"] and ahead_m(samples) == pytest.approx(0.6, abs=1e-3)
    assert pixels(session.reset()) == pixels(samples)


@pytest.mark.parametrize("bad", [{"scene": "missing.ply"}, {"rig": sims.rig(eye=sims.camera(body="nobody"))}])
def test_a_refused_reset_leaves_the_episode_running(session, bad):
    session.reset(seed=0)
    session.step([4, 0], steps=10)
    qpos = session.data.qpos.copy()
    with pytest.raises(tickcam.TickcamError):
        session.reset(**bad)
    np.testing.assert_array_equal(session.data.qpos, qpos)
    stamp = session.step(steps=90)["eye"].stamp
    assert (stamp.episode, stamp.tick) == (0, 100)


def test_a_reset_to_another_package_swaps_its_collision_geometry_too(puck, tmp_path):
    rooms = []
    for name, x in (("near", 1), ("far", 2)):
        (folder := tmp_path / name).mkdir()
        wall = f'<geom name="{name}" type="box" size=".1 2 2" pos="{x + 0.2} 0 1"/>'
        (folder / "room.xml").write_text(f"<mujoco><worldbody>{wall}</worldbody></mujoco>")
        rooms.append(tickcam.ScenePackage.write(folder, collision="room.xml"))
    with tickcam.SimSession.load(puck[1], puck[0], scene=rooms[0], workers=0) as session:
        assert ahead_m(session.reset()) == pytest.approx(1, abs=1e-5)
        session.model.body("puck").mass[:] = 5
        session.model.opt.gravity[2] = -1
        session.model.geom_rgba[session.model.body("puck").geomadr[0]] = (0, 0.5, 0.25, 1)
        session.sensors.reset(scene=rooms[1])
        assert ahead_m(session.reset(scene=rooms[1])) == pytest.approx(2, abs=1e-5)
        geoms = {session.model.geom(n).name for n in range(session.model.ngeom)}
        assert "scene/far" in geoms and "scene/near" not in geoms
        assert ahead_m(session.reset(scene=tickcam.Scene())) == pytest.approx(3.9, abs=1e-5)
        puck = session.model.body("puck")
        assert (puck.mass[0], session.model.opt.gravity[2]) == (5, -1)
        assert session.model.geom_rgba[puck.geomadr[0]].tolist() == [0, 0.5, 0.25, 1]


def test_samples_that_a_loop_broke_off_before_come_with_the_next_call(session):
    session.reset(seed=0)
    whole = [(name, each.stamp.tick) for name, each in session.step_samples(steps=110)]
    session.reset(seed=0)
    taken = []
    for name, each in session.step_samples(steps=110):
        taken.append((name, each.stamp.tick))
        if each.stamp.tick == 100:
            break
    taken += [(name, each.stamp.tick) for name, each in session.step_samples(steps=10)]
    assert taken == whole


def test_step_samples_yields_every_sample_and_steps_as_it_goes(session):
    session.reset(seed=0)
    samples = session.step_samples([4, 0], steps=110)
    assert next(samples)[1].stamp.tick == session.truth().tick == 10
    rest = list(samples)
    ticks = {name: [each.stamp.tick for other, each in rest if other == name] for name in dict(rest)}
    assert ticks == {"imu": list(range(20, 111, 10)), "eye": [20, 40, 60, 80, 100], "top": [50, 100]}


def test_the_samples_of_a_step_that_raises_come_with_the_next(puck):
    def sink(name, sample):
        if (name, sample.stamp.tick) == ("imu", 30):
            raise OSError

    with tickcam.SimSession.load(puck[1], puck[0], workers=0, sinks=[sink]) as session:
        session.reset()
        with pytest.raises(OSError):
            session.step(steps=35)
        assert {name: each.stamp.tick for name, each in session.step().items()} == {"eye": 20, "imu": 30}
        assert session.step() == {}


def test_edits_to_the_model_outlast_obstacles_and_their_removal(session):
    def edited(model):
        puck = model.body("puck")
        wall = model.geom("wall")
        options = (model.opt.gravity[2], model.vis.headlight.active, model.vis.map.znear, model.stat.extent)
        return (puck.mass[0], wall.pos[0], wall.friction[0], model.actuator_gear[0, 0], *options)

    def edit(model, k):
        model.body("puck").mass = k
        model.actuator_gear[0, 0] = k
        model.opt.gravity[2] = k
        model.geom("wall").friction[0] = k
        model.geom("wall").pos[0] = k
        mujoco.mj_setConst(model, mujoco.MjData(model))
        model.vis.headlight.active = k % 2
        model.vis.map.znear = 2.0**-k
        model.stat.extent = k
        return edited(model)

    wanted = edit(session.model, 8)
    session.add_obstacle(tickcam.Obstacle(name="far", pos=(0, 9, 0), size=(1, 1, 1)))
    assert edited(session.model) == wanted
    session.model.geom_rgba[-1] = 0.5
    snapshot = session.snapshot()
    wanted = edit(session.model, 7)
    session.add_obstacle(CRATE)
    assert edited(session.model) == wanted and session.model.geom_rgba[-2:, 3].tolist() == [0.5, 1]
    wanted = edit(session.model, 6)
    assert ahead_m(session.reset()) == pytest.approx(5.8, abs=1e-5) and edited(session.model) == wanted
    wanted = edit(session.model, 5)
    session.restore(snapshot)
    assert edited(session.model) == wanted and session.model.body("far").pos[1] == 9


def test_a_distant_obstacle_leaves_a_randomised_robot_moving_to_the_bit():
    rig = tickcam.Rig(imus={"imu": tickcam.Imu(body="base", rate_hz=50)})
    paths = []
    with tickcam.SimSession.load(data_path("robots/unitree_go2/scene.xml"), rig, workers=0) as session:
        rng = np.random.default_rng(0)
        model = session.model
        for name in ("body_mass", "body_inertia", "dof_damping", "geom_friction", "key_qpos", "jnt_range"):
            getattr(model, name)[...] *= rng.uniform(0.9, 1.1, getattr(model, name).shape)
        mujoco.mj_setConst(model, mujoco.MjData(model))
        for obstacles in ([], [CRATE], []):
            session.reset()
            session.step(np.linspace(-3, 3, 12), steps=20)
            for each in obstacles:
                session.add_obstacle(each)
            session.step(steps=150)
            paths.append(session.data.qpos.tobytes())
    assert len(set(paths)) == 1
