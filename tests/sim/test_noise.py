import numpy as np
import pytest

import tickcam
from tests.support.sims import camera, fingerprint, lidar, load, pinhole, rig, run
from tickcam import CameraNoise, LidarNoise

# Two walls that glow evenly, at 1 m on the left and 3 m on the right.
WALLS = """<mujoco><visual><headlight ambient="0 0 0" diffuse="0 0 0" specular="0 0 0"/></visual>
<asset><material name="glow" emission="1"/></asset><worldbody>
<geom type="box" size=".001 2 4" pos="1.001 2 0" material="glow" rgba=".8 .8 .8 1"/>
<geom type="box" size=".001 9 9" pos="3.001 0 0" material="glow" rgba=".2 .2 .2 1"/>
</worldbody></mujoco>"""
NEAR = np.s_[:, :70]
FAR = np.s_[:, 90:]
QUIET = dict.fromkeys(CameraNoise.__struct_fields__, 0)


def eye(**fields):
    return camera(body=None, pos=(0, 0, 0), intrinsics=pinhole(160, 120), **fields)


def look(pool, **sensors):
    with tickcam.attach(*load(WALLS), rig(**sensors), workers=pool, truth=True) as attached:
        return attached.reset(seed=0)


def light(rgb):
    return ((rgb / 255 + 0.055) / 1.055) ** 2.4


def test_shot_and_read_noise_act_on_light(pool):
    frame = look(pool, eye=eye(noise=CameraNoise(shot=0.02, read=0.002)))["eye"]
    for half, level in ((NEAR, 204), (FAR, 51)):
        assert light(frame.rgb[half]).mean() == pytest.approx(light(level), rel=0.01)
        assert light(frame.rgb[half]).std() == pytest.approx(
            np.hypot(0.02 * light(level) ** 0.5, 0.002), rel=0.03
        )


def test_exposure_and_white_balance_scale_light(pool):
    frames = look(
        pool, plain=eye(), quiet=eye(noise=QUIET), graded=eye(exposure_ev=1, white_balance=(2, 1, 0.5))
    )
    assert fingerprint(frames["quiet"]) == fingerprint(frames["plain"])
    np.testing.assert_allclose(
        light(frames["graded"].rgb[60, 120]), light(51) * np.array([4, 2, 1]), rtol=0.02
    )
    assert frames["graded"].rgb[60, 10].tolist() == [255, 255, 204]


def test_depth_noise_grows_with_distance_is_quantised_and_leaves_holes_at_edges(pool):
    noise = CameraNoise(depth_at_1m=0.004, depth_step_m=0.002, edge_holes=0.5)
    frames = look(
        pool, clean=eye(outputs=("depth", "range")), noisy=eye(outputs=("depth", "range"), noise=noise)
    )
    clean, noisy = frames.values()
    for half, depth in ((NEAR, 1), (FAR, 3)):
        assert noisy.depth[half].mean() == pytest.approx(depth, abs=0.002)
        assert noisy.depth[half].std() == pytest.approx(np.hypot(0.004 * depth**2, 0.002 / 12**0.5), rel=0.03)
    steps = noisy.depth[NEAR] / 0.002
    holes = np.isnan(noisy.depth)
    np.testing.assert_allclose(steps, steps.round(), atol=1e-3)
    assert set(np.nonzero(holes)[1]) == {79, 80} and holes[:, 79:81].mean() == pytest.approx(0.5, abs=0.1)
    np.testing.assert_allclose(
        noisy.range / noisy.depth, np.where(holes, np.nan, clean.range / clean.depth), rtol=1e-5
    )
    np.testing.assert_array_equal(noisy.truth.objects, clean.truth.objects)


def test_lidar_noise_lies_along_the_ray_and_drops_returns(pool):
    clean, noisy = look(
        pool, clean=lidar(body=None), noisy=lidar(body=None, noise=LidarNoise(range_m=0.02, dropout=0.2))
    ).values()
    assert len(noisy.points) / len(clean.points) == pytest.approx(0.8, abs=0.015)
    kept = np.isin(clean.time_s, noisy.time_s)
    before, after = (
        np.linalg.norm(points, axis=1, keepdims=True) for points in (clean.points[kept], noisy.points)
    )
    np.testing.assert_allclose(noisy.points / after, clean.points[kept] / before, atol=1e-6)
    assert (after - before).std() == pytest.approx(0.02, rel=0.03)
    np.testing.assert_array_equal(noisy.truth.objects, clean.truth.objects[kept])


def test_noise_is_a_function_of_seed_sensor_and_sequence(pool):
    def take(workers, seed, **sensors):
        model, data = load(WALLS)
        with tickcam.attach(model, data, rig(**sensors), workers=workers) as attached:
            samples = [
                *attached.reset(seed=seed).items(),
                *(pair for _, *pair in run(model, data, attached, 50)),
            ]
        return {(name, sample.stamp.sequence): fingerprint(sample)[1] for name, sample in samples}

    a = eye(noise=True)
    top = lidar(body=None, noise=True)
    first = take(pool, 7, a=a, b=a, top=top)
    assert len(set(first.values())) == len(first) == 10
    assert take(0, 7, top=top, b=a).items() <= first.items()
    assert not set(take(pool, 8, a=a, top=top).values()) & set(first.values())


def test_noise_keeps_a_fisheyes_pixels_near_and_past_90_degrees(pool):
    lens = tickcam.Intrinsics(
        width=120, height=20, fx=33, fy=33, cx=59.5, cy=9.5, model="equidistant", distortion=[0] * 4
    )
    wide = {
        "body": None,
        "pos": (0, 0, 0),
        "rpy_deg": (0, 0, 90),
        "intrinsics": lens,
        "outputs": ("depth", "range"),
    }
    clean, noisy = look(pool, clean=camera(**wide), noisy=camera(**wide, noise={"edge_holes": 0})).values()
    assert (np.isfinite(clean.range) & ~(clean.depth > 0.05)).sum() > 50
    np.testing.assert_allclose(noisy.range, clean.range, rtol=0.1)
    np.testing.assert_allclose(noisy.depth, clean.depth, rtol=0.1)
