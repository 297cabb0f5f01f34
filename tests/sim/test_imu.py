import copy

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import tickcam
from tests.support.sims import camera, load, rig, run
from tests.support.worlds import data_path
from tickcam import Imu, ImuNoise


@pytest.mark.parametrize("integrator", ["EULER", "IMPLICITFAST", "RK4", "DISCRETE"])
def test_a_tumbling_go2_reads_as_mujocos_own_sensors_do(pool, integrator):
    pos, rpy_deg = (0.1, -0.2, 0.15), (20, -35, 70)
    spec = mujoco.MjSpec.from_file(str(data_path("robots/unitree_go2/scene.xml")))
    for mesh_geom in [geom for geom in spec.geoms if geom.meshname]:
        spec.delete(mesh_geom)
    for mesh in list(spec.meshes):
        spec.delete(mesh)
    spec.option.integrator = getattr(mujoco.mjtIntegrator, f"mjINT_{integrator}")
    quat = Rotation.from_euler("xyz", rpy_deg, degrees=True).as_quat(scalar_first=True)
    spec.body("FL_thigh").add_site(name="probe", pos=pos, quat=quat)
    for kind in ("ACCELEROMETER", "GYRO"):
        kind_code, site = getattr(mujoco.mjtSensor, f"mjSENS_{kind}"), mujoco.mjtObj.mjOBJ_SITE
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
            readings, reference = run(model, data, sensors, 5), copy.copy(data)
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
