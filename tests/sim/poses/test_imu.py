import copy

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import tickcam
from tests.support.sims import camera, load, rig, run
from tests.support.worlds import data_path
from tickcam import Imu, ImuNoise

INTEGRATORS = [name.removeprefix("mjINT_") for name in mujoco.mjtIntegrator.__members__]


@pytest.mark.parametrize("integrator", INTEGRATORS)
def test_a_tumbling_go2_reads_as_mujocos_own_sensors_do(pool, integrator):
    pos = (0.1, -0.2, 0.15)
    rpy_deg = (20, -35, 70)
    spec = mujoco.MjSpec.from_file(str(data_path("robots/unitree_go2/scene.xml")))
    for mesh_geom in [geom for geom in spec.geoms if geom.meshname]:
        spec.delete(mesh_geom)
    for mesh in list(spec.meshes):
        spec.delete(mesh)
    spec.option.integrator = getattr(mujoco.mjtIntegrator, f"mjINT_{integrator}")
    quat = Rotation.from_euler("xyz", rpy_deg, degrees=True).as_quat(scalar_first=True)
    spec.body("FL_thigh").add_site(name="probe", pos=pos, quat=quat)
    for kind in ("ACCELEROMETER", "GYRO"):
        kind_code = getattr(mujoco.mjtSensor, f"mjSENS_{kind}")
        site = mujoco.mjtObj.mjOBJ_SITE
        spec.add_sensor(name=kind, type=kind_code, objtype=site, objname="probe")
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    data.qvel[:6] = 1, 0, 1, 3, -2, 4
    imus = rig(
        mounted=Imu(body="FL_thigh", pos=pos, rpy_deg=rpy_deg, rate_hz=100),
        sited=Imu(site="probe", rate_hz=100),
    )
    contacts = 0
    with tickcam.attach(model, data, imus, workers=pool) as sensors:
        sensors.reset()
        for _ in range(60):
            readings = run(model, data, sensors, 5)
            reference = copy.copy(data)
            mujoco.mj_forward(model, reference)
            contacts += reference.ncon
            assert len(readings) == 2
            for tick, _, reading in readings:
                assert reading.stamp.tick == tick
                expected = reference.sensor("ACCELEROMETER").data
                np.testing.assert_allclose(reading.linear_acceleration, expected, atol=1e-6)
                np.testing.assert_allclose(reading.angular_velocity, reference.sensor("GYRO").data, atol=1e-9)
    assert contacts > 20


def test_a_turntable_reads_the_closed_form_on_the_cameras_stamps(pool):
    model, data = load(
        '<mujoco><worldbody><body name="cart"><joint/><geom size=".1"/></body></worldbody></mujoco>', [3]
    )
    sensing = rig(rim=Imu(body="cart", pos=(0.5, 0, 0), rate_hz=30), ground=Imu(rate_hz=None), front=camera())
    calls = []
    mujoco.set_mjcb_control(lambda *_: calls.append(None))
    try:
        with tickcam.attach(model, data, sensing, workers=pool, truth=True) as sensors:
            np.testing.assert_allclose(sensors.reset()["ground"].linear_acceleration, (0, 0, 9.81))
            samples = {name: sample for _, name, sample in run(model, data, sensors, 17)}
    finally:
        mujoco.set_mjcb_control(None)
    rim = samples["rim"]
    np.testing.assert_allclose(
        [rim.linear_acceleration, rim.angular_velocity], [(-4.5, 0, 9.81), (0, 0, 3)], atol=1e-9
    )
    np.testing.assert_allclose(
        rim.truth.T_world_sensor[:2, 3], 0.5 * np.array([np.cos(0.102), np.sin(0.102)])
    )
    assert rim.stamp == samples["front"].stamp and len(calls) == 17


def readings(pool, noise, steps, seed=0, every=1):
    model, data = load(qvel=(0, 0))
    with tickcam.attach(model, data, rig(imu=Imu(rate_hz=500, noise=noise)), workers=pool) as sensors:
        sensors.reset(seed=seed)
        return np.array(
            [(s.linear_acceleration, s.angular_velocity) for *_, s in run(model, data, sensors, steps, every)]
        )


def test_noise_has_the_stated_densities(pool):
    white = readings(pool, ImuNoise(accel_density=0.01, gyro_density=0.002, accel_walk=0, gyro_walk=0), 2500)
    np.testing.assert_allclose(white.std(axis=(0, 2)), np.array([0.01, 0.002]) * 500**0.5, rtol=0.03)
    walk = readings(pool, ImuNoise(accel_density=0, gyro_density=0, accel_walk=0.3, gyro_walk=0.05), 2500)
    np.testing.assert_allclose(
        np.diff(walk, axis=0).std(axis=(0, 2)), np.array([0.3, 0.05]) / 500**0.5, rtol=0.03
    )
    assert np.abs(np.diff(walk[:, 0], axis=0)).max() < 5 * 0.3 / 500**0.5


@pytest.mark.filterwarnings("ignore:Sensor 'imu' skipped")
def test_noise_depends_on_the_seed_and_the_sequence_alone(pool):
    every_sample = readings(pool, True, 1400)
    np.testing.assert_array_equal(readings(pool, True, 1400, every=700), every_sample[699::700])
    assert not np.isin(readings(pool, True, 10, seed=1), every_sample).any()


SLIDER = """<mujoco><option gravity="0 0 0"/><worldbody><body name="cart"><joint name="j" type="slide"/>
<geom size=".1" mass="2"/></body></worldbody><actuator><motor joint="j"/></actuator></mujoco>"""


@pytest.mark.parametrize("integrator", [name for name in INTEGRATORS if name != "RK4"])
def test_a_control_callback_runs_once_a_step_stays_set_and_its_force_is_felt(pool, monkeypatch, integrator):
    model, _ = load(SLIDER)
    times = []
    model.opt.integrator = getattr(mujoco.mjtIntegrator, f"mjINT_{integrator}")

    def control(_, data):
        times.append(data.time)
        data.ctrl = len(times)

    set_control = mujoco.set_mjcb_control
    set_control(control)
    monkeypatch.delattr(mujoco, "set_mjcb_control")
    try:
        with tickcam.SimSession.load(model, rig(imu=Imu(body="cart", rate_hz=500)), workers=pool) as session:
            session.reset()
            felt = [sample.linear_acceleration[2] for _, sample in session.step_samples(steps=5)]
    finally:
        set_control(None)
    np.testing.assert_allclose(times, np.arange(5) * 0.002)
    np.testing.assert_allclose(felt, np.arange(1, 6) / 2)


MOCAP = """<mujoco><worldbody><body mocap="true"/><body name="hand" mocap="true">
<body name="bead" pos=".2 .1 0"><joint axis="1 0 0"/><geom size=".1"/></body></body></worldbody></mujoco>"""


def hand_pose(time_s):
    position = np.array([np.sin(2 * time_s), time_s**2, 0.3 * time_s])
    return position, Rotation.from_euler("zy", [1.5 * time_s, 0.5 * np.sin(3 * time_s)])


@pytest.mark.parametrize(("body", "every"), [("hand", 1), ("bead", 1), ("hand", 10)])
def test_an_imu_feels_the_motion_of_the_mocap_body_that_carries_it(pool, body, every):
    """The reference is central differences of the closed form. The hand is moved `every` so many steps."""
    model, data = load(MOCAP, [4.0])
    mount = np.array([0.1, -0.2, 0.3])

    def sensor_pose(time_s):
        position, rotation = hand_pose(time_s)
        if body == "bead":
            position = position + rotation.apply([0.2, 0.1, 0])
            rotation = rotation * Rotation.from_euler("x", 4 * time_s)
        return position + rotation.apply(mount), rotation

    readings = []
    with tickcam.attach(
        model, data, rig(imu=Imu(body=body, pos=mount, rate_hz=500)), workers=pool
    ) as sensors:
        sensors.reset()
        for step in range(1, 101):
            mujoco.mj_step(model, data)
            if step % every == 0:
                data.mocap_pos[1], rotation = hand_pose(data.time)
                data.mocap_quat[1] = 3 * rotation.as_quat(scalar_first=True)
            readings.append((step, sensors.tick()["imu"]))
        stopped = run(model, data, sensors, 20)[-1][2]
    for step, reading in readings[40:]:
        time_s = step // every * every * 0.002
        h = 1e-4
        (p0, r0), (p1, r1), (p2, r2) = (sensor_pose(time_s + each) for each in (-h, 0, h))
        force = r1.inv().apply((p0 - 2 * p1 + p2) / h**2 + (0, 0, 9.81))
        # The error is of second order in the time between two poses.
        np.testing.assert_allclose(reading.linear_acceleration, force, atol=4e-4 * every**2)
        np.testing.assert_allclose(reading.angular_velocity, (r0.inv() * r2).as_rotvec() / (2 * h), atol=1e-3)
    np.testing.assert_allclose(stopped.angular_velocity, (4 * (body == "bead"), 0, 0), atol=1e-9)


@pytest.mark.parametrize("after", [1, 20, 100])
def test_a_mocap_body_that_is_put_somewhere_else_gives_no_spike(pool, after):
    model, data = load(MOCAP, [0])
    with tickcam.attach(model, data, rig(imu=Imu(body="hand", rate_hz=500)), workers=pool) as sensors:
        sensors.reset()
        run(model, data, sensors, after)
        data.mocap_pos[1] = (3, 0, 0)
        data.mocap_quat[1] = (0, 0, 0, 1)
        for *_, reading in run(model, data, sensors, 5):
            np.testing.assert_allclose(reading.linear_acceleration, (0, 0, 9.81), atol=1e-9)
            assert not reading.angular_velocity.any()
